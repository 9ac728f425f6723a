import { setImmediate } from '../../base/clock.js';
import type { FlowControl } from './flow-control.js';
import type { Batch, Source } from './source.js';

/** While one batch is sent, the next is prepared here and the engine reads the one after. */
const BATCHES_AHEAD = 2;

/** The batches that are taken while an earlier one is sent. Only the last can still be waiting for the engine. */
export class ReadAhead<T> {
  readonly #source: Source<T>;
  readonly #flow: FlowControl;
  readonly #prepare: (batch: Batch<T>) => Promise<void>;
  #next: Promise<Batch<T> | undefined>[] = [];
  /** From the one that is being sent to the last that has arrived. */
  #held: Batch<T>[] = [];
  #taking: Promise<Batch<T> | undefined> | undefined;
  #owesTake = false;
  #isNextPrepared = false;

  constructor(source: Source<T>, flow: FlowControl, prepare: (batch: Batch<T>) => Promise<void>) {
    this.#source = source;
    this.#flow = flow;
    this.#prepare = prepare;
  }

  get isEmpty(): boolean {
    return this.#next.length === 0;
  }

  /** `batch` is about to be sent, and all before it have been settled. */
  follow(batch: Batch<T>): void {
    const place = this.#held.indexOf(batch);
    this.#held = place < 0 ? [batch] : this.#held.slice(place);
    this.#isNextPrepared = false;
    if (!batch.more && this.#held.length < 2) return;
    // Ask for more only once the send is on its way, or the engine may wake and take this thread's core first.
    this.#owesTake = true;
    setImmediate(() => {
      this.#takeIfOwed();
      this.#prepareNext();
    });
  }

  shift(): Promise<Batch<T> | undefined> | undefined {
    this.#takeIfOwed();
    return this.#next.shift();
  }

  /** For a source that is being rewound or given up. */
  clear(): void {
    this.#owesTake = false;
    this.#next = [];
    this.#held = [];
    this.#taking = undefined;
  }

  #takeIfOwed(): void {
    if (this.#owesTake) this.#takeMore();
    this.#owesTake = false;
  }

  #takeMore(): void {
    if (this.#taking || this.#next.length >= BATCHES_AHEAD) return;
    if (!this.#flow.prefetchesBehind(this.#held.at(-1) as Batch<T>)) return;
    const taking = this.#source.take(this.#flow.fill, this.#held, false);
    this.#taking = taking;
    this.#next.push(taking);
    // A failure reaches the caller of `shift`.
    taking.then((batch) => (this.#taking === taking ? this.#arrived(batch) : undefined)).catch(() => {});
  }

  #arrived(batch: Batch<T> | undefined): void {
    this.#taking = undefined;
    if (!batch) return;
    this.#held.push(batch);
    this.#takeMore();
    this.#prepareNext();
  }

  /** Only the next batch is prepared. The one after arrives about when the broker answers, and would delay the next send. */
  #prepareNext(): void {
    if (this.#isNextPrepared || this.#held.length < 2) return;
    this.#isNextPrepared = true;
    // `send` meets the same fault again, and reports it.
    this.#prepare(this.#held[1]).catch(() => {});
  }
}
