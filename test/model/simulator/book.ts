/**
 * What the apps have seen of one queue. Under faults that leaves doubt, so a check asks what is sure and what may be.
 * Times are steady ones, unless their names say otherwise.
 */
import { isDeepStrictEqual } from 'node:util';
import type { PushOptions } from 'spillway';
import type { App } from './app.js';
import type { Run } from './loads/runs.js';
import { KILLED } from './machine/machine.js';
import type { Simulation } from './simulation.js';

export type Value = { number: number; padding: string };

/** In calm times, the engine has stored and acted on anything within this. */
export const MOMENT_MS = 700;

/** When something was last going on. A call without an answer may take effect at any later time. */
export class Activity {
  readonly #simulation: Simulation;
  #openCount = 0;
  #endedAtMs = -Infinity;

  constructor(simulation: Simulation) {
    this.#simulation = simulation;
  }

  note(durationMs = 0): void {
    this.#endedAtMs = Math.max(this.#endedAtMs, this.#simulation.now() + durationMs);
  }

  async during<Answer>(call: () => Promise<Answer>): Promise<Answer> {
    this.#openCount++;
    const answer = await call();
    this.#openCount--;
    this.note();
    return answer;
  }

  since(atMs: number): boolean {
    return this.#openCount > 0 || this.#endedAtMs >= atMs;
  }
}

export class Message {
  readonly book: Book;
  readonly value: Value;
  readonly options: PushOptions;
  readonly app: App;
  readonly beganAtMs: number;
  readonly wallMs: number;
  /** Unless `push` threw, or its app died in it. */
  returnedAtMs = Infinity;
  id: string | undefined;
  isDurable = false;
  /** The power failed before it was durable. */
  mayBeLost = false;
  /** Those that were pushed with it, all or nothing. */
  chain: readonly Message[] = [this];
  readonly runs: Run[] = [];
  /** When the broker got it. */
  readonly arrivalsAtMs: number[] = [];
  /** A handler, the broker or a caller has asked for it to become a dead letter. */
  mayBeDead = false;
  /** No reader may start it again, unless it is retried as a dead letter. */
  buriedAtMs = Infinity;
  cancelAskedAtMs = Infinity;
  isCancelled = false;
  /** It may have left its place in line, by `promote` or `retryLater`. */
  mayHaveMoved = false;

  constructor(book: Book, value: Value, options: PushOptions, app: App) {
    this.book = book;
    this.value = value;
    this.options = options;
    this.app = app;
    this.beganAtMs = book.simulation.now();
    this.wallMs = book.simulation.machine.wallMs;
  }

  toString(): string {
    return `${this.book.name} #${this.value.number}`;
  }

  get priority(): number {
    return this.options.priority ?? 0;
  }

  get isSurelyStored(): boolean {
    return this.returnedAtMs < Infinity && !this.mayBeLost;
  }

  get mayBeRevived(): boolean {
    const mayHaveDied = this.mayBeDead || this.book.simulation.deaths.since(this.beganAtMs);
    return mayHaveDied && this.book.revivals.since(this.beganAtMs);
  }

  /** It joined the line when it was pushed, and has stayed there. */
  get keepsItsPlace(): boolean {
    const { delayMs, runAt, group } = this.options;
    return !delayMs && !runAt && !group && !this.mayHaveMoved && !this.mayBeRevived;
  }

  /** When a reader first had it. */
  get firstSeenAtMs(): number {
    return this.runs[0]?.startedAtMs ?? this.arrivalsAtMs[0] ?? Infinity;
  }

  /** Whether it may have been removed in a way that counts as dropped. */
  get mayBeDropped(): boolean {
    const { simulation, purges } = this.book;
    const mayHaveExpired = simulation.highestWallMs() >= this.wallMs + (this.options.ttlMs ?? Infinity);
    const mayOverflow = simulation.options.overflow === 'drop-oldest';
    return this.cancelAskedAtMs < Infinity || purges.since(this.beganAtMs) || mayHaveExpired || mayOverflow;
  }

  /** The others with its `dedupeKey`. */
  get twins(): Message[] {
    const { dedupeKey } = this.options;
    if (dedupeKey === undefined) return [];
    return this.book.messages.filter((other) => other !== this && other.options.dedupeKey === dedupeKey);
  }

  precedes(other: Message): boolean {
    if (this.chain === other.chain) return this.value.number < other.value.number;
    return this.returnedAtMs < other.beganAtMs;
  }
}

export class Book {
  readonly simulation: Simulation;
  readonly name: string;
  /** In the order in which their pushes began, without those that were refused. */
  messages: Message[] = [];
  readonly purges: Activity;
  /** Of dead letters. */
  readonly revivals: Activity;
  readonly promotions: Activity;
  readonly resumes: Activity;
  /** When the latest `pause` that has been answered was called. */
  pausedAtMs = Infinity;
  /** Whether its consumers keep all results. */
  keepsResults = false;
  isForwarded = false;

  constructor(simulation: Simulation, name: string) {
    this.simulation = simulation;
    this.name = name;
    [this.purges, this.revivals, this.promotions, this.resumes] = [0, 1, 2, 3].map(() => new Activity(simulation));
    simulation.books.push(this);
  }

  get isSurelyPaused(): boolean {
    return this.pausedAtMs < Infinity && !this.resumes.since(this.pausedAtMs);
  }

  /** The message that a reader has been given, which must be as it was pushed, and one that may be handed out. */
  recognize(given: { id: string; data: Value; name: string | undefined; headers: unknown }): Message {
    const { simulation } = this;
    const message = this.messages.find(({ value }) => value.number === given.data?.number);
    if (!message) {
      simulation.machine.fail(`${this.name} gives #${given.data?.number}, which was never pushed to it, or refused.`);
      throw KILLED;
    }
    const { delayMs = 0, runAt = 0, name, headers } = message.options;
    message.id ??= given.id;
    const isSame = given.id === message.id && given.data.padding === message.value.padding && given.name === name;
    simulation.check(isSame && isDeepStrictEqual(given.headers, headers), () => `${message} has changed.`);
    const earlyMs = Math.max(message.wallMs + delayMs, Number(runAt)) - simulation.highestWallMs();
    const mayBePromoted = message.mayHaveMoved || message.mayBeRevived || this.promotions.since(message.beganAtMs);
    simulation.check(earlyMs <= 0 || mayBePromoted, () => `${message} comes ${earlyMs} ms before it is due.`);
    return message;
  }

  /** For a message that a reader has now. A group keeps its order through everything but becoming a dead letter. */
  checkGroupOrder(message: Message): void {
    const { group } = message.options;
    if (group === undefined || message.mayBeRevived) return;

    const later = this.messages.find(
      (other) => other.options.group === group && message.precedes(other) && other.firstSeenAtMs < Infinity,
    );
    this.simulation.check(!later, () => `${message} comes after ${later}, which is behind it in its group.`);
  }
}
