/** Stories about a whole queue: its history, its removal, its schedules and the pace of its forwarder. */
import { GIVEN_UP } from '../app.js';
import type { Story } from './stories.js';

async function cancelByKey(story: Story): Promise<void> {
  const { queue } = story;
  const first = story.push('first', { dedupeKey: 'key' });
  const running = await story.take();
  const second = story.push('second', { dedupeKey: 'key', delayMs: 3_600_000 });
  const found = await story.ask('get', () => queue.get({ dedupeKey: 'key' }));
  story.expect('what the key finds', found?.id, second);
  await story.ask('cancel', () => queue.cancel({ dedupeKey: 'key' }));
  story.expect('both', [await story.stateOf(first), await story.stateOf(second)], ['gone', 'gone']);
  running.ack();
  const { totals } = await story.ask('stats', () => queue.stats());
  story.expect('the totals', [totals.dropped, totals.delivered], [2, 0]);
}

async function history(story: Story): Promise<void> {
  const { queue, simulation } = story;
  const startMs = simulation.now();
  const ids: string[] = [];
  for (const way of ['ack', 'ack', 'bury', 'ack'] as const) {
    const taking = story.take();
    taking.catch(() => {}); // The story may be given up before it gets there.
    await story.app.sleep(simulation.random.scale(0.1, 30));
    ids.push(story.push(way));
    (await taking)[way]();
  }
  await story.ask('onEmpty', () => queue.onEmpty());
  const outcomes = await story.ask('history', () => queue.history());
  // A crash may lose the last second.
  if (!simulation.isCalm(startMs)) return;
  // Outcomes that the engine learns of in one turn may stand in any order.
  const expected = ['completed', 'completed', 'failed', 'completed'].map((outcome, index) => [ids[index], outcome]);
  story.expect('the history', outcomes.map(({ id, outcome }) => [id, outcome]).sort(), expected);
}

async function removal(story: Story): Promise<void> {
  const { queue } = story;
  const old = [story.push('waiting'), story.push('delayed', { delayMs: 3_600_000, dedupeKey: 'key' })];
  await story.ask('pause', () => queue.pause());
  await story.ask('remove', () => queue.remove());
  story.push('new', { dedupeKey: 'key' });
  story.expect('the old ones', [await story.stateOf(old[0]), await story.stateOf(old[1])], ['gone', 'gone']);
  const { waiting, paused, totals } = await story.ask('stats', () => queue.stats());
  story.expect('the new queue', [waiting, paused, totals.pushed], [1, false, 1]);
}

async function cron(story: Story): Promise<void> {
  const { queue } = story;
  await story.ask('schedule', () => queue.schedule('tick', { cron: '* * * * * *' }, 'tick'));
  const [first, second] = [await story.take(), await story.take()].map(({ schedule }) => schedule?.tickAt as number);
  await story.ask('unschedule', () => queue.unschedule('tick'));
  story.expect('the ticks', [first % 1000, second % 1000, second > first], [0, 0, true]);
}

async function pace(story: Story): Promise<void> {
  const { queue, simulation } = story;
  const [count, maxPerSecond] = [12, 20];
  const sentAtMs: number[] = [];
  if (story.app.isClosing) throw GIVEN_UP;
  const send = async (messages: readonly unknown[]): Promise<void> => {
    sentAtMs.push(...messages.map(() => simulation.now()));
  };
  const forwarder = queue.forward({ send }, { maxPerSecond });
  story.consumers.push(forwarder);
  const startMs = simulation.now();
  await story.app.sleep(simulation.random.scale(0.1, 30));
  for (let index = 0; index < count; index++) story.push('paced');
  await story.ask('onEmpty', () => queue.onEmpty());
  // A tenth of a second's worth may go at once.
  const leastMs = (count * 1000) / maxPerSecond - 150;
  story.expect('whether all took their time', (sentAtMs[count - 1] ?? Infinity) - startMs >= leastMs, true);
}

export const QUEUE_STORIES: Record<string, (story: Story) => Promise<void>> = {
  'a cancel by key': cancelByKey,
  'the history': history,
  'a queue is removed': removal,
  'a cron pattern': cron,
  'a paced forwarder': pace,
};
