/** Groups, dedupe keys, cancels, results and a schedule, each on a queue of its own, and their audit. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Job, SpillwayError, Store } from 'spillway';
import { type Entry, nowMicros } from './journal.js';
import type { Random } from './random.js';

/** Its cancels count as drops. Any other drop there fails a `result` or a `get`. */
export const CALLED = 'called';
const [ORDERED, KEYED, TICKS] = ['ordered', 'keyed', 'ticks'];
const TICK_MS = 200;
const KEY_COUNT = 20;
const DAY_MS = 86_400_000;
const SETTINGS = { concurrency: 4, attempts: 1000, backoff: { type: 'fixed', delayMs: 10, jitter: 0.5 } } as const;

type Step = Readonly<{ number: number; plan: 'plain' | 'flaky' | 'postponed' }>;

export class Features {
  readonly #store: Store;
  readonly #name: string;
  readonly #note: (entry: Entry) => void;
  readonly #random: Random;
  readonly #onError: (error: SpillwayError) => void;
  #nextNumber = 0;

  /** Consumes from now on. */
  constructor(
    store: Store,
    name: string,
    note: (entry: Entry) => void,
    random: Random,
    onError: (error: SpillwayError) => void,
  ) {
    this.#store = store;
    this.#name = name;
    this.#note = note;
    this.#random = random;
    this.#onError = onError;
    store.queue<Step>(ORDERED).consume((job) => this.#runStep(job), { ...SETTINGS, maxConcurrency: 6 });
    const ran = ({ dedupeKey }: Job): void => note({ is: 'ranKey', key: dedupeKey as string, at: nowMicros() });
    store.queue(KEYED).consumeBatch((jobs) => jobs.forEach(ran), { ...SETTINGS, batchSize: 3, lingerMs: 5 });
    store.queue<string>(CALLED).consume(({ data }) => `answer to ${data}`, SETTINGS);
    store.queue(TICKS).schedule('tick', { everyMs: TICK_MS }, 0).catch(onError);
  }

  push(): void {
    const store = this.#store;
    const choice = this.#random(12);
    if (choice < 2) {
      const [group, number] = [`${this.#name} ${choice}`, this.#nextNumber++];
      const plan = (['flaky', 'postponed'] as const)[this.#random(10)] ?? 'plain';
      store.queue<Step>(ORDERED).push({ number, plan }, { group });
      this.#note({ is: 'addedStep', group, number });
    } else if (choice < 4) {
      const [key, at] = [`key ${this.#random(KEY_COUNT)}`, nowMicros()];
      store.queue(KEYED).push(0, { dedupeKey: key, replace: choice === 2, delayMs: this.#random(2) * 20 });
      this.#note({ is: 'addedKey', key, at });
    } else if (choice < 6) {
      (choice === 4 ? this.#ask() : this.#cancel()).catch(this.#onError);
    }
  }

  async #ask(): Promise<void> {
    const queue = this.#store.queue(CALLED);
    const question = `${this.#name}:${this.#nextNumber++}`;
    // The delay keeps the job from ending before this thread, if it is held up, has begun to wait.
    const answer = await queue.result(queue.push(question, { delayMs: 300 }));
    this.#note(
      answer === `answer to ${question}` ? { is: 'answered' } : { is: 'trouble', text: `A result was ${answer}.` },
    );
  }

  async #cancel(): Promise<void> {
    const queue = this.#store.queue(CALLED);
    const id = queue.push('never', { runAt: Date.now() + DAY_MS });
    const before = await queue.get(id);
    await queue.cancel(id);
    const isRight = before?.state === 'delayed' && !(await queue.get(id));
    this.#note(isRight ? { is: 'cancelled', id } : { is: 'trouble', text: 'A job was not found, or not cancelled.' });
  }

  async #runStep({ data: { number, plan }, group = '', attempt, postpone }: Job<Step>): Promise<void> {
    this.#note({ is: 'step', group, number, at: nowMicros(), isLast: false });
    await sleep(this.#random(3));
    if (plan === 'flaky' && attempt === 1) throw new Error('Flaky by plan.');
    if (plan === 'postponed' && this.#random(2) === 0) postpone(5);
    else this.#note({ is: 'step', group, number, at: nowMicros(), isLast: true });
  }
}

export interface Remains {
  /** When each tick was pushed, and the ids of the jobs that nobody got round to cancelling. */
  tickTimes: number[];
  uncancelledIds: string[];
}

/** Waits for what will run, but not past `signal`. */
export async function drainFeatures(store: Store, signal: AbortSignal): Promise<Remains> {
  for (const name of [ORDERED, KEYED])
    await store
      .queue(name)
      .onEmpty({ signal })
      .catch(() => {});
  const [ticks, called] = await Promise.all([TICKS, CALLED].map((name) => store.queue(name).peek({ limit: Infinity })));
  return { tickTimes: ticks.map(({ enqueuedAt }) => enqueuedAt), uncancelledIds: called.map(({ id }) => id) };
}

export function auditFeatures(entries: Iterable<Entry>, { tickTimes, uncancelledIds }: Remains) {
  const faults = { 'out of order': 0, 'steps lost': 0, 'keys lost': 0, 'cancels undone': 0, 'ticks doubled': 0 };
  const all = [...entries];
  const of = <Is extends Entry['is']>(is: Is) =>
    all.filter((entry): entry is Extract<Entry, { is: Is }> => entry.is === is);
  const latest = new Map<string, number>();
  const finished = new Set<string>();
  // A run that overlaps the next of its group, or comes again after it, shows as a number that goes back.
  for (const { group, number, isLast } of of('step').sort((left, right) => left.at - right.at)) {
    if (number < (latest.get(group) ?? 0)) faults['out of order']++;
    latest.set(group, number);
    if (isLast) finished.add(`${group} ${number}`);
  }
  faults['steps lost'] = of('addedStep').filter(({ group, number }) => !finished.has(`${group} ${number}`)).length;
  const ranAt = new Map<string, number>();
  for (const { key, at } of of('ranKey')) ranAt.set(key, Math.max(at, ranAt.get(key) ?? 0));
  // Whatever absorbed a push must have started after it.
  faults['keys lost'] = of('addedKey').filter(({ key, at }) => (ranAt.get(key) ?? 0) < at).length;
  const left = new Set(uncancelledIds);
  faults['cancels undone'] = of('cancelled').filter(({ id }) => left.has(id)).length;
  // A late tick may be followed at once by the next, but never by two.
  faults['ticks doubled'] = tickTimes.filter((at, index) => tickTimes[index + 2] - at < TICK_MS).length;
  const counts = {
    steps: finished.size,
    'keyed pushes': of('addedKey').length,
    results: of('answered').length,
    cancels: of('cancelled').length,
    ticks: tickTimes.length,
  };
  return { counts, faults };
}
