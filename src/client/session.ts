/** One thread's hold on one folder: its lane and its client. Every `open` of that folder on the thread shares it. */
import { SpillwayError } from '../base/errors.js';
import { deferred } from '../base/waiting.js';
import { Board } from '../ipc/board.js';
import type { Request } from '../ipc/calls.js';
import { EngineClient } from '../ipc/client.js';
import { controlPath } from '../ring/control.js';
import { Producer } from '../ring/producer.js';
import { EventDispatcher } from './events.js';
import { Limiter } from './push/limiter.js';

export class Session {
  readonly folder: string;
  readonly client: EngineClient;
  readonly events: EventDispatcher;
  readonly producer: Producer;
  readonly board: Board;
  readonly limiter: Limiter;
  /** How many of this thread's consumers (above 0) or forwarders (below 0) each queue has. */
  readonly readers = new Map<string, number>();
  #nextConsumer = 1;
  #flushing: Promise<unknown> | undefined;
  #nextFlush: Promise<void> | undefined;
  /** Closing cuts off the flushes that still wait, but if the lane was drained by then they have succeeded. */
  #hasClosedDrained = false;
  /** A flush has told of every loss up to this position of the lane. */
  #reportedPosition: number;

  private constructor(folder: string, client: EngineClient, events: EventDispatcher, laneBytes: number) {
    this.folder = folder;
    this.client = client;
    this.events = events;
    this.producer = new Producer(folder, laneBytes, (stalled) => client.wake(stalled));
    this.#reportedPosition = this.producer.position;
    this.limiter = new Limiter(this.producer, (queue) => this.readers.has(queue));
    this.board = new Board(this.producer.control.spare);
    client.folderWatch.pin(controlPath(folder)).pin(this.producer.lanePath);
    client.watchdog.watch(this.producer.control);
    events.onChange = () => client.subscribe(events.subscription());
    client.onConnect.add(events.onChange);
    events.onChange();
    client.onCutOff = () => this.producer.cutOff();
  }

  static async start(folder: string, laneBytes: number): Promise<Session> {
    const events = new EventDispatcher();
    const client = EngineClient.connect(folder, (event) => events.dispatch(event));
    try {
      // The ring is ours to touch only once an engine has recovered it.
      await client.callUnlessLate('configure', {});
      return new Session(folder, client, events, laneBytes);
    } catch (error) {
      events.start();
      await client.close();
      throw error;
    }
  }

  /** Limits that a frozen owner cannot take now are set when it goes on. Until then the stored ones hold. */
  async configure(limits: Request<'configure'>): Promise<void> {
    const mustWait = this.limiter.mayDropWithout(limits);
    await (mustWait ? this.client.call('configure', limits) : this.client.callUnlessLate('configure', limits));
  }

  nextConsumerId(): number {
    return this.#nextConsumer++;
  }

  /** Everyone who asks while one flush is under way, or in the same run of microtasks, shares the next. */
  flush(): Promise<void> {
    if (this.#nextFlush) return this.#nextFlush;
    const from = this.#reportedPosition;
    if (this.#isDrained() && !this.producer.hasLostAfter(from)) return Promise.resolve();
    const { promise, resolve, reject } = deferred();
    const send = (): void => {
      this.#nextFlush = undefined;
      const to = this.producer.position;
      const settle = (): void => (this.#wasStored(from, to) ? resolve() : reject(this.#lossError()));
      this.#flushing = this.client
        .call('flush', {})
        .then(settle, (error) => (this.#hasClosedDrained ? settle() : reject(error)))
        .then(() => {
          this.#flushing = undefined; // A promise keeps its caller's async context alive.
        });
    };
    this.#nextFlush = promise;
    (this.#flushing ?? Promise.resolve()).then(send);
    return promise;
  }

  /** For a store that closes: throws if pushes were lost and no flush has said so. */
  checkNothingLost(): void {
    if (this.producer.hasLostAfter(this.#reportedPosition)) throw this.#lossError();
  }

  async close(): Promise<void> {
    this.#hasClosedDrained = this.#isDrained();
    this.producer.close();
    await this.client.close();
  }

  #isDrained(): boolean {
    return this.producer.isTakenUpTo(this.producer.position) && !this.client.isCutOff;
  }

  /** Once the engine has answered a flush of the pushes between two positions. */
  #wasStored(from: number, to: number): boolean {
    if (!this.producer.isTakenUpTo(to)) {
      this.producer.announceAgain();
      return false;
    }
    this.#reportedPosition = to;
    return !this.producer.hasLostAfter(from);
  }

  #lossError(): SpillwayError {
    return new SpillwayError(
      'ERR_DAMAGED',
      `Some of what this thread pushed since its last flush was damaged in ${this.folder} before it could be stored. ` +
        'Push those messages again.',
    );
  }
}
