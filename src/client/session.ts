/** One thread's hold on one folder: its lane and its client. Every `open` of that folder on the thread shares it. */
import { closeSync } from 'node:fs';
import { deferred } from '../base/waiting.js';
import { Board } from '../ipc/board.js';
import { EngineClient } from '../ipc/client.js';
import { controlPath } from '../ring/control.js';
import { Producer } from '../ring/producer.js';
import { EventDispatcher } from './events.js';

export class Session {
  readonly folder: string;
  readonly client: EngineClient;
  readonly events: EventDispatcher;
  readonly producer: Producer;
  readonly board: Board;
  /** The queues whose names this lane has told the engine. */
  readonly declared = new Set<string>();
  /** How many of this thread's consumers (above 0) or forwarders (below 0) each queue has. */
  readonly readers = new Map<string, number>();
  readonly #folderFd: number;
  #nextConsumer = 1;
  #flushing: Promise<unknown> | undefined;
  #nextFlush: Promise<void> | undefined;
  /** Closing cuts off the flushes that still wait, but if the lane was drained by then they have succeeded. */
  #hasClosedDrained = false;

  private constructor(
    folder: string,
    folderFd: number,
    client: EngineClient,
    events: EventDispatcher,
    laneBytes: number,
  ) {
    this.folder = folder;
    this.#folderFd = folderFd;
    this.client = client;
    this.events = events;
    this.producer = new Producer(folder, laneBytes, (stalled) => client.wake(stalled));
    this.board = new Board(this.producer.control.spare);
    client.folderWatch.pin(controlPath(folder)).pin(this.producer.lanePath);
    events.onChange = () => client.subscribe(events.subscription());
    client.onConnect.add(events.onChange);
    events.onChange();
    client.onCutOff = () => this.producer.cutOff();
  }

  /** Takes over `folderFd`. */
  static async start(folder: string, folderFd: number, laneBytes: number): Promise<Session> {
    const events = new EventDispatcher();
    const client = new EngineClient(folder, folderFd, (event) => events.dispatch(event));
    try {
      // The ring is ours to touch only once an engine has recovered it.
      await client.call('configure', {});
      return new Session(folder, folderFd, client, events, laneBytes);
    } catch (error) {
      events.start();
      await client.close();
      closeSync(folderFd);
      throw error;
    }
  }

  nextConsumerId(): number {
    return this.#nextConsumer++;
  }

  /** Everyone who asks while one flush is under way, or in the same run of microtasks, shares the next. */
  flush(): Promise<void> {
    if (this.#nextFlush) return this.#nextFlush;
    if (this.#isDrained()) return Promise.resolve();
    const { promise, resolve, reject } = deferred();
    const send = (): void => {
      this.#nextFlush = undefined;
      this.#flushing = this.client.call('flush', {}).then(
        () => resolve(),
        (error) => (this.#hasClosedDrained ? resolve() : reject(error)),
      );
    };
    this.#nextFlush = promise;
    (this.#flushing ?? Promise.resolve()).then(send);
    return promise;
  }

  async close(): Promise<void> {
    this.#hasClosedDrained = this.#isDrained();
    this.producer.close();
    await this.client.close();
    closeSync(this.#folderFd);
  }

  #isDrained(): boolean {
    return this.producer.isDrained() && !this.client.isCutOff;
  }
}
