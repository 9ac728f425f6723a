/**
 * Short scripts, each on a queue of its own, whose every answer is known. They run among the other loads and through the
 * faults, and check the rules that a book of random traffic can only bound.
 */
import { isDeepStrictEqual } from 'node:util';
import type { Consumer, HeldJob, Job, JobStream, PushOptions, Queue } from 'spillway';
import { type App, codeOf, GIVEN_UP } from '../app.js';
import type { Load, Simulation } from '../simulation.js';
import { KEEP_RESULTS_MS } from './pushes.js';
import { QUEUE_STORIES } from './queue-stories.js';

/** Longer than any simulation. */
const LONG_MS = 3_600_000;
const KEPT = { keepResultsMs: KEEP_RESULTS_MS };

export class Story {
  readonly simulation: Simulation;
  readonly app: App;
  readonly queue: Queue<string>;
  readonly consumers: Pick<Consumer, 'close'>[] = [];
  title: string;
  readonly #startedAtMs: number;
  #stream: JobStream<string> | undefined;

  constructor(simulation: Simulation, app: App, title: string, queueName: string) {
    this.simulation = simulation;
    this.app = app;
    this.title = title;
    this.queue = app.store.queue(queueName);
    this.#startedAtMs = simulation.now();
  }

  ask<Answer>(what: string, call: () => Promise<Answer>): Promise<Answer> {
    return this.app.ask(`${this.queue.name}: ${what}`, call);
  }

  push(value: string, options?: PushOptions): string {
    this.app.log(`${this.queue.name}: pushes ${value} ${JSON.stringify(options)}`);
    const id = this.queue.tryPush(value, options);
    if (id === undefined) throw GIVEN_UP;
    return id;
  }

  /** Starts the next job. */
  async take(): Promise<HeldJob<string>> {
    const stream = this.#stream ?? this.queue.pull();
    if (!this.#stream) this.consumers.push(stream);
    this.#stream = stream;
    const { value } = await this.ask('next job', () => stream.next());
    if (!value) throw GIVEN_UP;
    return value;
  }

  async stateOf(id: string): Promise<string> {
    return (await this.ask('get', () => this.queue.get(id)))?.state ?? 'gone';
  }

  /** The value, or the error's code or message. */
  outcomeOf(call: () => Promise<unknown>): Promise<unknown> {
    return this.ask('result', call).catch((error) => {
      if (this.app.process.isDead || this.app.expects(error)) throw error;
      return codeOf(error) ?? error.message;
    });
  }

  /** A disk that takes no writes leaves pushes in their lanes and outcomes unstored, where no call sees them. */
  expect(what: string, actual: unknown, expected: unknown): void {
    const { simulation, app } = this;
    app.checkAlive();
    if (
      app.isClosing ||
      simulation.diskTrouble.since(this.#startedAtMs) ||
      simulation.clockJumps.since(this.#startedAtMs)
    )
      throw GIVEN_UP;
    simulation.check(
      isDeepStrictEqual(actual, expected),
      () => `${this.title}: ${what} is ${JSON.stringify(actual)}, and not ${JSON.stringify(expected)}.`,
    );
  }
}

/** How the earlier message with a key gets into each state, and the row of the table in docs/jobs.md that this is. */
const EARLIER: Record<
  string,
  {
    row: 'holds' | 'has started' | 'has left';
    options?: PushOptions;
    move?(story: Story, id: string): Promise<unknown>;
  }
> = {
  waiting: { row: 'holds' },
  delayed: { row: 'holds', options: { delayMs: LONG_MS } },
  retried: { row: 'holds', move: async (story) => (await story.take()).retry({ delayMs: LONG_MS }) },
  postponed: { row: 'holds', move: async (story) => (await story.take()).postpone(LONG_MS) },
  active: { row: 'has started', move: (story) => story.take() },
  done: { row: 'has started', move: async (story) => (await story.take()).ack('first') },
  dead: { row: 'has started', move: async (story) => (await story.take()).bury('first') },
  cancelled: { row: 'has left', move: (story, id) => story.ask('cancel', () => story.queue.cancel(id)) },
  purged: { row: 'has left', move: (story) => story.ask('purge', () => story.queue.purge({ state: 'waiting' })) },
  expired: {
    row: 'has left',
    options: { ttlMs: 5 },
    move: (story) => story.ask('onEmpty', () => story.queue.onEmpty()),
  },
};

async function keys(story: Story): Promise<void> {
  const { simulation, queue } = story;
  const { random } = simulation;
  const [state, { row, options, move }] = random.pick(Object.entries(EARLIER));
  const [replace, hasWindow] = [random.chance(0.5), random.chance(0.4)];
  const shared = { dedupeKey: 'key', ...KEPT, ...(random.chance(0.3) && { group: 'group' }) };
  story.title = `A push${replace ? ' with replace' : ''} whose key's message is ${state}${hasWindow ? ' within dedupeMs' : ''}`;
  const first = story.push('first', { ...shared, ...options, ...(hasWindow && { dedupeMs: LONG_MS }) });
  const held = await move?.(story, first);
  const firstState = await story.stateOf(first);
  const second = story.push('second', { ...shared, replace });
  const isStored = row === 'holds' ? replace : row === 'has left' || !hasWindow;
  const isReplaced = row === 'holds' && replace;
  story.expect('the new one', await story.stateOf(second), isStored ? 'waiting' : 'gone');
  story.expect('the earlier one', await story.stateOf(first), isReplaced ? 'gone' : firstState);
  const countDuplicates = async (): Promise<number> =>
    (await story.ask('stats', () => queue.stats())).totals.deduplicated;
  story.expect('deduplicated', await countDuplicates(), Number(isReplaced || !isStored));
  simulation.reach(`a key whose message is ${state}`);

  if (isReplaced)
    story.expect("the earlier one's result", await story.outcomeOf(() => queue.result(first)), 'ERR_JOB_GONE');
  if (!isStored) {
    await story.ask('promote', () => queue.promote(first));
    if (row === 'holds') (await story.take()).ack('first');
    if (state === 'active') (held as HeldJob).ack('first');
    story.expect("the duplicate's result", await story.outcomeOf(() => queue.result(second)), 'first');
  } else if (state === 'active' && replace) {
    const way = random.pick(['retry', 'postpone', 'close']);
    if (way === 'retry') (held as HeldJob).retry({ delayMs: 0 });
    else if (way === 'postpone') (held as HeldJob).postpone(0);
    else await story.ask('close', () => story.consumers[0].close({ timeoutMs: 0 }));
    story.expect(
      `after ${way}, the earlier one's result`,
      await story.outcomeOf(() => queue.result(first)),
      'ERR_JOB_GONE',
    );
    story.expect(`after ${way}, deduplicated`, await countDuplicates(), 1);
    simulation.reach('a running job is replaced');
  }
}

/** The first job ends quickly, so the consumer takes the others in advance. */
async function prefetched(story: Story): Promise<void> {
  const { queue } = story;
  const ids = ['a', 'b', 'c', 'd', 'e'].map((value) => story.push(value));
  (await story.take()).ack();
  const running = await story.take();
  await story.ask('bury', () => queue.bury([running.id, ids[2]]));
  for (const id of [running.id, ids[3]]) await story.ask('cancel', () => queue.cancel(id, { running: false }));
  const states = [await story.stateOf(running.id), await story.stateOf(ids[2]), await story.stateOf(ids[3])];
  story.expect('what is running, buried and cancelled', states, ['active', 'dead', 'gone']);
  story.expect('the next job', (await story.take()).data, 'e');
}

/** The store takes a prefetched job back to note that its result is wanted now. It must not lose its place by that. */
async function duplicateOfPrefetched(story: Story): Promise<void> {
  const ids = ['a', 'b', 'c', 'd'].map((value) => story.push(value, { dedupeKey: value }));
  for (let count = 0; count < 2; count++) (await story.take()).ack();
  await story.stateOf(ids[2]);
  const duplicate = story.push('again', { dedupeKey: 'c', ...KEPT });
  await story.stateOf(ids[2]);
  const job = await story.take();
  story.expect('the next job', job.data, 'c');
  job.ack('c');
  story.expect("the duplicate's result", await story.outcomeOf(() => story.queue.result(duplicate)), 'c');
}

async function mixedSizes(story: Story): Promise<void> {
  const { queue, simulation } = story;
  const sizes = Array.from({ length: 6 }, () => simulation.random.pick([1, 1, 3000, 40_000]));
  const ids = await story.outcomeOf(async () => queue.pushMany(sizes.map((size) => 'x'.repeat(size))));
  if (ids === 'ERR_RING_FULL') throw GIVEN_UP;
  const found = await story.ask('get', () => Promise.all((ids as string[]).map((id) => queue.get(id))));
  story.expect(
    'what their ids find',
    found.map((message) => message?.data.length),
    sizes,
  );
}

async function request(story: Story): Promise<void> {
  const { queue, simulation } = story;
  const fails = simulation.random.chance(0.3);
  const outcome = story.outcomeOf(() => queue.request('question'));
  const handle = ({ data }: { data: string }): string => {
    if (fails) throw new Error('No answer.');
    return `${data} answered`;
  };
  if (!story.app.isClosing)
    story.consumers.push(queue.consume(handle, { attempts: 2, backoff: { type: 'fixed', delayMs: 1 } }));
  const answer = await outcome;
  if (answer !== 'ERR_RING_FULL') story.expect('the answer', answer, fails ? 'No answer.' : 'question answered');
}

async function closingHandler(story: Story): Promise<void> {
  const { queue, app } = story;
  const ids = ['slow', 'closer'].map((value) => story.push(value, KEPT));
  let hasSlowEnded = false;
  const consumer = queue.consume(
    async (job) => {
      await app.sleep(job.data === 'slow' ? 50 : 5);
      if (job.data === 'slow') hasSlowEnded = true;
      else await consumer.close({ except: job });
      return hasSlowEnded && !job.signal.aborted;
    },
    { concurrency: 2 },
  );
  story.consumers.push(consumer);
  for (const id of ids) story.expect('an outcome', await story.outcomeOf(() => queue.result(id)), true);
}

/** One handler goes on long after it has ended its job. The jobs behind it are prefetched by then. */
async function lateHandler(story: Story): Promise<void> {
  const { queue, app, simulation } = story;
  const startMs = simulation.now();
  const ids = ['quick', 'quick', 'quick', 'late', 'last'].map((value) => story.push(value, KEPT));
  const handle = async ([job]: HeldJob<string>[]): Promise<void> => {
    job.ack(job.data);
    if (job.data === 'late') await app.sleep(300);
  };
  story.consumers.push(queue.consumeBatch(handle, { batchSize: 1, attempts: 1, timeoutMs: 200 }));
  const outcome = await story.outcomeOf(() => queue.result(ids[4]));
  if (simulation.isCalm(startMs)) story.expect("the last job's result", outcome, 'last');
}

/** Ends its app, so it counts as a fault. */
async function handlerClosesStore(story: Story): Promise<void> {
  const { queue, app, simulation } = story;
  if (!simulation.isFaulty) throw GIVEN_UP;
  story.push('closer');
  const job = await new Promise<Job<string> | undefined>((resolve) => {
    const handle = async (own: Job<string>): Promise<void> => {
      resolve(app.isClosing || !simulation.isFaulty ? undefined : own);
      if (app.isClosing || !simulation.isFaulty) return;
      simulation.disturb('a handler closes its store', 50);
      void app.close({ timeoutMs: 50 });
      await app.store.close({ except: own }).catch(() => {});
      simulation.check(!own.signal.aborted, () => 'A handler that awaits close({ except }) of its store is aborted.');
    };
    story.consumers.push(queue.consume(handle));
  });
  if (!job) throw GIVEN_UP;
}

const STORIES: Record<string, (story: Story) => Promise<void>> = {
  'the table of keys': keys,

  'calls on prefetched jobs': prefetched,
  'a duplicate of a prefetched job': duplicateOfPrefetched,
  'messages of mixed sizes': mixedSizes,
  request,
  'a handler outlasts its job': lateHandler,
  'a handler closes its consumer': closingHandler,
  'a handler closes its store': handlerClosesStore,
  ...QUEUE_STORIES,
};

export function stories(simulation: Simulation): Load {
  const titles = Object.keys(STORIES).filter((title) => simulation.has(title, STORIES[title] === keys ? 0.4 : 0.15));
  let count = 0;
  const tell = async (app: App): Promise<void> => {
    const title = simulation.random.pick(titles);
    const story = new Story(simulation, app, title, `story${++count}`);
    try {
      await story.ask(title, () => STORIES[title](story));
      simulation.reach(title);
    } finally {
      for (const consumer of story.consumers) app.run(() => story.ask('close', () => consumer.close({ timeoutMs: 0 })));
    }
  };

  return { actions: titles.length > 0 && !simulation.isShortOfRoom ? [tell] : [] };
}
