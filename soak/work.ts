/** What one thread of the soak does with the store. */

import { setTimeout as sleep } from 'node:timers/promises';
import { type Destination, type Job, open, type SpillwayError, type Store, UnrecoverableError } from 'spillway';
import { Exerciser } from './features/exerciser.js';
import { type Entry, type Message, nowMicros, openJournal, type Plan, type Task } from './journal.js';
import { failJobs, pushNoise } from './noise.js';
import { type Random, seeded } from './random.js';

export interface Setting {
  storePath: string;
  journalsPath: string;
  redisUrl: string;
  seed: string;
  /** One job in so many is doomed, and one parked. They stay, and must fit their queue's share of a full store. */
  keptOneIn: number;
  /** Only single plain messages, in a store with room, so that readers mostly take them straight from the lanes. */
  isTrickle: boolean;
}

export const MESSAGES = 'messages';
export const JOBS = 'jobs';
/** The smallest there is, so that lanes wrap and fill all the time. */
const LANE_BYTES = 65_536;
/** Too large for such a lane, so it travels in a side file. */
const LARGE_BYTES = 40_000;
const PUSH_EVERY_MS = 10;
/**
 * No forwarder lives long enough to leave the ramp's first step. At the default they fall behind, and the backlog
 * outgrows what a queue may hold in a full store while its broker is down.
 */
const RAMP_START_PER_SECOND = 50_000;
const DAY_MS = 86_400_000;
/** A killed engine is reported, and a lane can fill while nobody owns the folder. Anything else is a fault, such as a full store. */
const EXPECTED_CODES = new Set(['ERR_ENGINE', 'ERR_RING_FULL']);

/** Whether a request to Redis begins a batch. Clients spell commands in either case. */
export function isBatch(request: Buffer): boolean {
  return /\r\neval\r\n/i.test(request.toString('latin1'));
}

/** Loading the Redis client would double what each kill costs, and most threads die as standbys. */
function lazyRedisList(url: string): Destination {
  let list: Destination | undefined;
  return {
    onceOnly: true,
    async send(messages, context) {
      const { redisList } = await import('spillway/redis');
      list ??= redisList({ url, key: MESSAGES, command: 'RPUSH' });
      await list.send(messages, context);
    },
    close: async () => list?.close?.(),
  };
}

export class Work {
  readonly store: Store;
  readonly features: Exerciser | undefined;
  readonly #name: string;
  readonly #note: (entry: Entry) => void;
  readonly #random: Random;
  readonly #keptOneIn: number;
  readonly #isTrickle: boolean;
  #nextNumber = 0;

  /** Forwards and consumes from now on. */
  private constructor(store: Store, setting: Setting, name: string) {
    this.store = store;
    this.#name = name;
    this.#note = openJournal(setting.journalsPath, name);
    this.#random = seeded(`${setting.seed} ${name}`);
    this.#keptOneIn = setting.keptOneIn;
    this.#isTrickle = setting.isTrickle;
    store.on('error', (error) => this.#troubled(error));
    for (const event of ['down', 'dead', 'pressure'] as const) store.on(event, () => {});
    store.on('drop', ({ reason }) => reason === 'overflow' && this.#note({ is: 'full' }));
    store.queue(MESSAGES).forward(lazyRedisList(setting.redisUrl), { initialPerSecond: RAMP_START_PER_SECOND });
    store.queue<Task>(JOBS).consume((job) => this.#run(job), {
      concurrency: 8,
      attempts: 1000,
      backoff: { type: 'fixed', delayMs: 10 },
    });
    if (setting.isTrickle) return;
    failJobs(store);
    this.features = new Exerciser({ store, name, note: this.#note, random: this.#random }, (error) =>
      this.#troubled(error),
    );
  }

  static async start(setting: Setting, name: string): Promise<Work> {
    return new Work(await open({ path: setting.storePath, laneBytes: LANE_BYTES }), setting, name);
  }

  keepPushing(): void {
    setInterval(() => {
      try {
        if (!this.#isTrickle && !pushNoise(this.store, this.#random)) this.#note({ is: 'full' });
        this.#pushMessages();
        if (this.#random(2) === 0) this.#addJob();
        this.features?.step();
      } catch (error) {
        this.#troubled(error as SpillwayError);
      }
    }, PUSH_EVERY_MS);
  }

  #pushMessages(): void {
    const queue = this.store.queue<Message>(MESSAGES);
    const padding = '.'.repeat(this.#random(500) === 0 ? LARGE_BYTES : this.#random(40));
    const length = this.#isTrickle ? 1 : 1 + this.#random(2) * this.#random(5);
    const keys = Array.from({ length }, () => this.#nextKey());
    const beganAt = nowMicros();
    const messages = keys.map((key) => ({ key, beganAt, padding }));
    if (messages.length === 1) queue.push(messages[0]);
    else queue.pushMany(messages);
    this.#note({ is: 'pushed', keys, returnedAt: nowMicros() });
  }

  #addJob(): void {
    const isPlain = this.#isTrickle && this.#random(20) > 0;
    const kept = (['doomed', 'parked'] as const)[this.#random(this.#keptOneIn)];
    const plan: Plan = isPlain ? 'plain' : (kept ?? (this.#random(13) === 0 ? 'flaky' : 'plain'));
    const delayMs = plan === 'parked' ? DAY_MS : ([5, 100][this.#random(10)] ?? 0);
    const task = { key: this.#nextKey(), plan };
    this.store.queue<Task>(JOBS).push(task, isPlain ? {} : { delayMs, priority: this.#random(3) });
    this.#note({ is: 'added', ...task });
  }

  async #run({ data: { key, plan }, attempt }: Job<Task>): Promise<void> {
    const startedAt = nowMicros();
    this.#note({ is: 'started', key, at: startedAt });
    if (this.#random(2) === 0) await sleep(this.#random(10));
    if (plan === 'doomed') throw new UnrecoverableError('Doomed by plan.');
    if (plan === 'flaky' && attempt === 1) throw new Error('Flaky by plan.');
    this.#note({ is: 'finished', key });
    setImmediate(() => this.#note({ is: 'outlived', key, startedAt }));
  }

  #nextKey(): string {
    return `${this.#name}:${this.#nextNumber++}`;
  }

  #troubled({ code, message }: Pick<SpillwayError, 'code' | 'message'>): void {
    if (!EXPECTED_CODES.has(code)) this.#note({ is: 'trouble', text: `${code}: ${message}` });
  }
}
