/** One thread's hold on one folder: its lane and its link. Every `open` of that folder on the thread shares it. */
import { closeSync } from 'node:fs';
import { deferred } from '../base/waiting.js';
import { Board } from '../ipc/board.js';
import { Link } from '../ipc/link.js';
import { controlPath } from '../ring/control.js';
import { Producer } from '../ring/producer.js';
import { Announcer } from './events.js';

export class Session {
  readonly folder: string;
  readonly link: Link;
  readonly announcer: Announcer;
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

  private constructor(folder: string, folderFd: number, link: Link, announcer: Announcer, laneBytes: number) {
    this.folder = folder;
    this.#folderFd = folderFd;
    this.link = link;
    this.announcer = announcer;
    this.producer = new Producer(folder, laneBytes, (stalled) => link.nudge(stalled));
    this.board = new Board(this.producer.control.spare);
    link.folderWatch.pin(controlPath(folder)).pin(this.producer.lanePath);
    announcer.onChange = () => link.tellAudience(announcer.audience());
    link.onConnect.add(announcer.onChange);
    announcer.onChange();
    link.onCutOff = () => this.producer.cutOff();
  }

  /** Takes over `folderFd`. */
  static async start(folder: string, folderFd: number, laneBytes: number): Promise<Session> {
    const announcer = new Announcer();
    const link = new Link(folder, folderFd, (event) => announcer.announce(event));
    try {
      // The ring is ours to touch only once an engine has recovered it.
      await link.call('configure', {});
      return new Session(folder, folderFd, link, announcer, laneBytes);
    } catch (error) {
      announcer.start();
      await link.close();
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
      this.#flushing = this.link.call('flush', {}).then(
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
    await this.link.close();
    closeSync(this.#folderFd);
  }

  #isDrained(): boolean {
    return this.producer.isDrained() && !this.link.isCutOff;
  }
}
