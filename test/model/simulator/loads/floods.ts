/**
 * Floods of groups and dedupe keys. A lane here holds fewer than a real turn admits, so some seeds make that share tiny,
 * which sends the pushes of every other load down the same path.
 */
import type { App } from '../app.js';
import type { Load, Simulation } from '../simulation.js';
import { Story } from './stories.js';

const LONG_MS = 3_600_000;

/** Each key is pushed twice, and every fourth push has none. */
async function burst(story: Story): Promise<void> {
  const { queue, simulation } = story;
  const keyCount = simulation.random.integer(3, 12);
  const isReplacing = simulation.random.chance(0.5);
  const expected: string[] = [];
  let lastId = '';
  for (let index = 0; index < 2 * keyCount; index++) {
    const id = story.push(`job ${index}`, { dedupeKey: `key ${index % keyCount}`, replace: isReplacing });
    if (isReplacing ? index >= keyCount : index < keyCount) {
      expected.push(`job ${index}`);
      lastId = id;
    }
    if (index % 3 > 0) continue;
    story.push(`plain ${index}`);
    expected.push(`plain ${index}`);
  }
  story.push('later', { group: 'group', delayMs: LONG_MS });
  if (simulation.random.chance(0.5)) story.expect('the last job', await story.stateOf(lastId), 'waiting');
  const { waiting, delayed, totals } = await story.ask('stats', () => queue.stats());
  story.expect('the counts', [waiting, delayed, totals.deduplicated], [expected.length, 1, keyCount]);
  const taken: string[] = [];
  while (taken.length < expected.length) {
    const job = await story.take();
    taken.push(job.data);
    job.ack();
  }
  story.expect('the order', taken, expected);
}

export function floods(simulation: Simulation): Load {
  const { computer, random } = simulation;
  if (!simulation.has('a tiny share of keys', 0.3)) return {};
  computer.probes.keysPerTurn = random.pick([1, 1, 2, 5]);
  let count = 0;
  const tell = async (app: App): Promise<void> => {
    if (!simulation.uses('a burst of keys', 0.5)) return;
    const story = new Story(simulation, app, 'a burst of keys', `flood${++count}`);
    try {
      await story.ask(story.title, () => burst(story));
    } finally {
      for (const consumer of story.consumers) app.run(() => story.ask('close', () => consumer.close({ timeoutMs: 0 })));
    }
  };
  return { actions: simulation.isShortOfRoom ? [] : [tell] };
}
