/** Jobs and forwarded messages that go from store to store. Each ends once, in order, and as it was pushed. */
import type { Job, PushOptions, SendContext, Message as Sent, StoredMessage } from 'spillway';
import type { App } from '../../app.js';
import { Book, Message, type Value } from '../../book.js';
import type { Load, Simulation } from '../../simulation.js';
import { checkTotals } from '../audits.js';
import { KEEP_RESULTS_MS } from '../pushes.js';
import type { Fleet } from './fleet.js';

/** One run of a job. `isOnBoard`: its end outlives its app. */
type Try = { app: App; attempt: number; atMs: number; signal: AbortSignal; failedAt?: number; isOnBoard?: true };

/** Longer than any simulation. */
const LONG_MS = 86_400_000;
const ATTEMPTS = 3;
const POLL_MS = 2000;
const [ORIGIN_TABLE, HANDOFF_TABLE] = [28, 29];

export function traffic(simulation: Simulation, fleet: Fleet): Load {
  return new Traffic(simulation, fleet);
}

/** `meanwhile` makes room in the store. */
export async function untilEmpty(app: App, fleet: Fleet, meanwhile?: () => Promise<void>): Promise<void> {
  while (fleet.place.names.length > 0) {
    await meanwhile?.();
    await app.ask(`the place still has ${fleet.place.names}`, () => app.sleep(POLL_MS));
  }
}

class Traffic implements Load {
  readonly #simulation: Simulation;
  readonly #fleet: Fleet;
  readonly #jobs: Book;
  readonly #once: Book;
  readonly #backoffMs: number;
  readonly #tries = new Map<Message, Try[]>();
  readonly #done = new Set<Message>();
  readonly #revived = new Set<Message>();
  /** For each epoch, the number of the last batch that the broker has applied. */
  readonly #applied = new Map<string, number>();
  #nextNumber = 1;

  readonly actions = [...Array(9).fill((app: App) => this.#push(app)), (app: App) => this.#look(app)];

  constructor(simulation: Simulation, fleet: Fleet) {
    this.#simulation = simulation;
    this.#fleet = fleet;
    this.#jobs = new Book(simulation, 'jobs');
    this.#once = new Book(simulation, 'once');
    this.#backoffMs = simulation.random.pick([0, 300, 5000]);
  }

  opened(app: App): void {
    const { consumerIndex, queueBytes } = this.#fleet.instanceOf(app);
    if (queueBytes) for (const { name } of this.#simulation.books) app.store.queue(name, { maxBytes: queueBytes });
    const backoff = { type: 'fixed', delayMs: this.#backoffMs, jitter: 0 } as const;
    if (app.index === consumerIndex)
      app.queue(this.#jobs).consume((job) => this.#handle(app, job), { attempts: ATTEMPTS, backoff });
    if (this.#simulation.isFaulty && this.#simulation.random.chance(0.3)) app.post(() => this.#push(app));
    const send = (sent: readonly Sent<Value>[], context: SendContext) => this.#send(app, sent, context);
    app.queue(this.#once).forward({ send, onceOnly: true }, { batchSize: this.#simulation.random.pick([1, 4]) });
  }

  /** The only instance takes all in, though its limits may be small, while its dead and delayed messages are dealt with. */
  async audit(app: App): Promise<void> {
    const simulation = this.#simulation;
    await untilEmpty(app, this.#fleet, () => this.#clearUp(app));
    for (let left = 1; left > 0; await app.sleep(left > 0 ? POLL_MS : 0)) {
      await this.#clearUp(app);
      const { queues } = await app.ask('stats', () => app.store.stats());
      left = 0;
      for (const book of simulation.books) {
        const stats = queues[book.name];
        checkTotals(book, stats);
        left += stats.waiting + stats.delayed + stats.active + stats.dead;
      }
    }
    const messages = simulation.books.flatMap((book) => book.messages).filter(({ isSurelyStored }) => isSurelyStored);
    const lost = messages.find((message) => !this.#done.has(message) && message.cancelAskedAtMs === Infinity);
    simulation.check(!lost, () => `${lost} is lost.`);
    if (!this.#fleet.hasLostFolder) for (const message of messages) await this.#checkKeyIsTaken(app, message);
    await this.#checkNothingRemains(app);
  }

  #push(app: App): void {
    const simulation = this.#simulation;
    const { random } = simulation;
    const book = random.pick(simulation.books);
    for (let left = Math.floor(random.scale(1, 4)); left > 0; left--) {
      const number = this.#nextNumber++;
      const value = { number, padding: String(number % 10).repeat(random.scale(50, 1200)) };
      const message = new Message(book, value, this.#newOptions(book, number), app);
      book.messages.push(message);
      this.#fleet.instanceOf(app).numbers.add(number);
      app.log(`pushes ${message} ${JSON.stringify(message.options)}`);
      const id = app.queue(book).tryPush(value, message.options);
      app.checkAlive();
      if (id !== undefined) Object.assign(message, { id, returnedAtMs: simulation.now() });
      else book.messages = book.messages.filter((other) => other !== message);
    }
  }

  #newOptions(book: Book, number: number): PushOptions {
    const simulation = this.#simulation;
    const { random } = simulation;
    const options: PushOptions = {};
    if (simulation.uses('priorities', 0.4)) options.priority = random.integer(-1, 1);
    if (simulation.uses('delays', 0.2, 0.7)) options.delayMs = random.pick([50, 3000, 40_000, LONG_MS]);
    if (simulation.uses('groups', 0.5)) options.group = `group ${random.integer(1, 2)}`;
    if (simulation.uses('names and headers', 0.2)) Object.assign(options, { name: 'name', headers: { key: number } });
    if (book === this.#jobs && simulation.uses('results', 0.4, 0.3)) options.keepResultsMs = KEEP_RESULTS_MS;
    if (simulation.uses('dedupe keys', 0.3)) options.dedupeKey = `key ${number}`;
    if (options.dedupeKey && random.chance(0.5)) options.dedupeMs = 2 * LONG_MS;
    return options;
  }

  #mayRepeat(message: Message): boolean {
    return this.#fleet.place.mayRepeat.has(message.value.number);
  }

  #recognize(book: Book, given: Job<Value> | Sent<Value>): Message {
    const message = book.recognize(given);
    const { group, dedupeKey } = message.options;
    const isSame = given.group === group && given.dedupeKey === dedupeKey;
    this.#simulation.check(isSame, () => `${message} has lost its group or its key.`);
    return message;
  }

  /** For a message that a reader has now. Only those of one app surely have one origin. */
  #checkTurn(message: Message, isFirstTime: boolean, isSeen: (other: Message) => boolean): void {
    const simulation = this.#simulation;
    simulation.check(!message.isCancelled || this.#mayRepeat(message), () => `${message} was cancelled, and comes.`);
    if (this.#fleet.place.takenOver.size > 0 || this.#revived.has(message)) return;
    const { group } = message.options;
    const isBehind = (other: Message): boolean =>
      (group !== undefined && other.options.group === group) ||
      (isFirstTime && message.keepsItsPlace && other.priority >= message.priority && !other.options.delayMs);
    const later = message.book.messages.find(
      (other) => other.app === message.app && message.precedes(other) && isSeen(other) && isBehind(other),
    );
    simulation.check(!later, () => `${message} comes after ${later}, which was behind it.`);
  }

  /** Whether the store that the job is in now must know of all its runs so far, and of no others. */
  #isSure(message: Message): boolean {
    const isSure = ({ app, atMs, signal, isOnBoard }: Try): boolean =>
      !signal.aborted &&
      (isOnBoard || app.diedAtMs === Infinity) &&
      atMs > (this.#simulation.powerCutsAtMs.at(-1) ?? 0);
    return !this.#mayRepeat(message) && !this.#revived.has(message) && (this.#tries.get(message) ?? []).every(isSure);
  }

  async #handle(app: App, job: Job<Value>): Promise<number> {
    const simulation = this.#simulation;
    app.checkAlive();
    const message = this.#recognize(this.#jobs, job);
    const { number } = message.value;
    const tries = this.#tries.get(message) ?? [];
    const last = tries.at(-1);
    app.log(`${message} starts attempt ${job.attempt}`);
    // A job that may have killed its process is held back, and may be charged an attempt.
    const hasNoDeaths = !simulation.deaths.since(message.beganAtMs);
    if (hasNoDeaths) this.#checkTurn(message, !last, (other) => this.#tries.has(other));
    if (this.#isSure(message)) {
      simulation.check(!this.#done.has(message), () => `${message} runs again after it was done.`);
      const attempt = (last?.attempt ?? 0) + 1;
      const isRight = job.attempt <= ATTEMPTS && (hasNoDeaths ? job.attempt === attempt : job.attempt >= attempt);
      simulation.check(isRight, () => `${message} has attempt ${job.attempt} after ${last?.attempt}.`);
      const earlyMs = (last?.failedAt ?? 0) + this.#backoffMs - simulation.highestWallMs();
      const mayBeEarly = message.mayHaveMoved || simulation.clockJumps.since(last?.atMs ?? 0);
      simulation.check(earlyMs <= 0 || mayBeEarly, () => `${message} is retried ${earlyMs} ms early.`);
    }
    this.#noteWhere(app, message, last ? 'a retry' : 'a job');
    const run: Try = { app, attempt: job.attempt, atMs: simulation.now(), signal: job.signal };
    this.#tries.set(message, [...tries, run]);
    if (simulation.uses('async handlers', 0.5)) await app.sleep(simulation.random.scale(0.1, 300));
    const failureCount = simulation.has('failing handlers', 0.7) ? [ATTEMPTS, 1, 2][number % 8] : 0;
    if (job.attempt <= failureCount && !this.#revived.has(message)) {
      run.failedAt = simulation.machine.wallMs;
      throw new Error(`${message} failed in attempt ${job.attempt}.`);
    }
    this.#done.add(message);
    // By its next task, the product has seen the handler return.
    if (!message.options.keepResultsMs)
      app.process.post(simulation.now(), () => Object.assign(run, { isOnBoard: true }));
    return number;
  }

  #noteWhere(app: App, message: Message, what: string): void {
    if (this.#fleet.instanceOf(app) !== this.#fleet.instanceOf(message.app))
      this.#simulation.reach(`${what} comes to another instance`);
  }

  async #send(app: App, sent: readonly Sent<Value>[], { batch }: SendContext): Promise<void> {
    const simulation = this.#simulation;
    const { random, machine } = simulation;
    const instance = this.#fleet.instanceOf(app);
    app.checkAlive();
    const messages = sent.map((each) => this.#recognize(this.#once, each));
    if (simulation.now() < instance.brokerDownUntilMs && !this.#fleet.isHeir(instance))
      throw new app.library.UnreachableError('The broker is away.', { nothingSent: random.chance(0.5) });
    app.log(`sends ${messages.join(', ')} as ${batch.epoch.slice(0, 4)}/${batch.number}`);
    const travelMs = random.scale(0.1, 20);
    machine.after(travelMs, () => {
      if (batch.number <= (this.#applied.get(batch.epoch) ?? -1))
        return this.#noteWhere(app, messages[0], 'a skipped batch');
      this.#applied.set(batch.epoch, batch.number);
      for (const message of messages) {
        const isRepeat = this.#done.has(message);
        simulation.check(!isRepeat || this.#mayRepeat(message), () => `${message} arrives twice.`);
        this.#checkTurn(message, !isRepeat, (other) => this.#done.has(other));
        if (isRepeat) simulation.reach('a message comes twice after a takeover');
        this.#noteWhere(app, message, 'a message');
        this.#done.add(message);
      }
    });
    await app.sleep(travelMs + random.scale(0.1, 20));
    if (!simulation.isFaulty || !simulation.uses('lost broker replies', 0.2, 0.7)) return;
    instance.brokerDownUntilMs = simulation.now() + random.pick([0, 5000, Infinity]);
    throw new app.library.UnreachableError('The reply was lost.');
  }

  /** The message may be in any store, or in none. */
  async #look(app: App): Promise<void> {
    const simulation = this.#simulation;
    const message = simulation.random.pick(simulation.random.pick(simulation.books).messages);
    if (message?.id === undefined) return;
    const stored = await app.ask(`get ${message}`, () => app.queue(message.book).get(message.id as string));
    if (stored) this.#checkStored(message, stored);
    if (stored && message.options.delayMs === LONG_MS) await this.#cancel(app, message);
  }

  #checkStored(message: Message, stored: StoredMessage<Value>): void {
    const isSame = stored.id === message.id && (stored.data ?? message.value).number === message.value.number;
    this.#simulation.check(isSame, () => `get of ${message} gives ${stored.id}, #${stored.data?.number}.`);
  }

  async #cancel(app: App, message: Message): Promise<boolean> {
    message.cancelAskedAtMs = Math.min(message.cancelAskedAtMs, this.#simulation.now());
    const isFound = await app.ask(`cancel ${message}`, () => app.queue(message.book).cancel(message.id as string));
    message.isCancelled ||= isFound;
    return isFound;
  }

  /** Ends what would stay for good, each by the id that its push returned. */
  async #clearUp(app: App): Promise<void> {
    const simulation = this.#simulation;
    for (const book of simulation.books) {
      const queue = app.queue(book);
      const list = (state: 'dead' | 'delayed') =>
        app.ask(`${state} of ${book.name}`, () => queue.peek({ state, limit: 1000 }));
      const dead = await list('dead');
      const delayed = (await list('delayed')).filter(({ dueAt }) => dueAt > simulation.machine.wallMs + LONG_MS / 2);
      for (const listed of [...dead, ...delayed]) {
        const message = book.messages.find(({ value }) => value.number === listed.data.number) as Message;
        message.id ??= listed.id;
        this.#checkStored(message, listed);
        const isFound = listed.state === 'dead' ? await this.#revive(app, message) : await this.#hasten(app, message);
        // Of two copies, the first call may have ended both.
        simulation.check(isFound || this.#mayRepeat(message), () => `${message} is not found by its id.`);
      }
    }
  }

  async #revive(app: App, message: Message): Promise<boolean> {
    const simulation = this.#simulation;
    const queue = app.queue(message.book);
    const id = message.id as string;
    const stored = await app.ask(`get ${message}`, () => queue.get(id));
    const hasKilled = stored?.error?.name === 'ConsumerDied' && simulation.deaths.since(message.beganAtMs);
    const isRight =
      stored?.state === 'dead' &&
      stored.attempts === ATTEMPTS &&
      stored.error?.message === `${message} failed in attempt ${ATTEMPTS}.` &&
      (stored.failedAt ?? 0) >= message.wallMs - 60_000;
    simulation.check(
      isRight || hasKilled || this.#mayRepeat(message),
      () => `The dead letter ${message} is ${stored?.state} after ${stored?.attempts}: ${stored?.error?.message}`,
    );
    this.#noteWhere(app, message, 'a dead letter');
    this.#revived.add(message);
    return (await app.ask(`retryDead ${message}`, () => queue.retryDead([id]))) > 0;
  }

  async #hasten(app: App, message: Message): Promise<boolean> {
    const simulation = this.#simulation;
    const queue = app.queue(message.book);
    const id = message.id as string;
    const { dedupeKey, keepResultsMs, group } = message.options;
    const stored = await app.ask(`get ${message}`, () => queue.get(dedupeKey ? { dedupeKey } : id));
    if (!stored) return false;
    this.#checkStored(message, stored);
    const isSame = stored.dueAt === stored.enqueuedAt + LONG_MS || this.#mayRepeat(message);
    simulation.check(isSame, () => `${message} has another due time.`);
    if (simulation.random.chance(0.4)) return this.#cancel(app, message);
    message.mayHaveMoved = true;
    // One in a group may wait for others that are yet to be cleared up.
    const wantsResult = keepResultsMs && !group && message.value.number % 8 > 2 && !this.#mayRepeat(message);
    const isFound = await app.ask(`promote ${message}`, () => queue.promote(id));
    if (!wantsResult) return isFound;
    const result = await app.ask(`result of ${message}`, () => queue.result(id)).catch((error) => error.code);
    // A store that is short of room lets results go early.
    const { options, queueBytes } = this.#fleet.instanceOf(app);
    const isRight = result === message.value.number || (result === 'ERR_JOB_GONE' && (options.maxBytes ?? queueBytes));
    simulation.check(isRight, () => `The result of ${message} is ${result}.`);
    this.#noteWhere(app, message, 'a result');
    return isFound;
  }

  async #checkKeyIsTaken(app: App, message: Message): Promise<void> {
    const { dedupeKey, dedupeMs } = message.options;
    if (!dedupeKey || !dedupeMs || message.cancelAskedAtMs < Infinity || this.#revived.has(message)) return;
    const queue = app.queue(message.book);
    const count = async (): Promise<number> => (await app.ask('stats', () => queue.stats())).totals.deduplicated;
    const before = await count();
    if (queue.tryPush({ number: -message.value.number, padding: '' }, { dedupeKey }) === undefined) return;
    this.#simulation.check((await count()) === before + 1, () => `The key of ${message} is free again.`);
    this.#noteWhere(app, message, 'a taken key');
  }

  async #checkNothingRemains(app: App): Promise<void> {
    const simulation = this.#simulation;
    const { probes } = simulation.computer;
    // A hold on a parcel that has gone may stay until the next look.
    await app.sleep(31_000);
    let [originCount, holdCount] = [-1, -1];
    probes.afterTurn = (rows) => {
      originCount = [...rows.allKeys([ORIGIN_TABLE])].length;
      holdCount = rows.getJson<{ list: unknown[] }>([HANDOFF_TABLE, 0])?.list.length ?? 0;
    };
    const { handoff } = await app.ask('stats', () => app.store.stats());
    probes.afterTurn = undefined;
    simulation.check(holdCount === 0, () => `The place is empty, and the store has ${holdCount} holds.`);
    const isKept = simulation.has('results', 0.3);
    simulation.check(originCount === 0 || isKept, () => `A drained store has ${originCount} rows of origins.`);
    simulation.check(handoff?.backlogs === 0, () => `The place is empty, and stats has ${JSON.stringify(handoff)}.`);
    const problems = await app.verify();
    simulation.check(problems.length === 0, () => `verify finds: ${problems.join(' ')}`);
  }
}
