import { clearTimeout, performance, setTimeout } from '../../base/clock.js';
import type { DelayQueue } from './delay-queues.js';

/** As often as RabbitMQ looks for queues that have expired. */
const RENEW_EVERY_MS = 5000;
/** A due message stays in its delay queue until the target has taken it. */
const MARGIN_MS = 60_000;

/** `stop` aborts the round, so that it neither opens a connection afterwards nor holds one open. */
type Renew = (queues: readonly DelayQueue[], round: AbortController) => Promise<void>;

/** Renews each delay queue for as long as it may hold one of our messages, also with nothing more to send. */
export class Renewals {
  readonly #renew: Renew;
  readonly #busy = new Map<string, { queue: DelayQueue; untilMs: number }>();
  #timer: NodeJS.Timeout | undefined;
  #round: AbortController | undefined;

  constructor(renew: Renew) {
    this.#renew = renew;
  }

  /** A message is about to enter this queue. */
  extend(queue: DelayQueue): void {
    this.#busy.set(queue.name, { queue, untilMs: performance.now() + queue.ttlMs + MARGIN_MS });
    this.#schedule();
  }

  stop(): void {
    this.#busy.clear();
    this.#round?.abort();
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  #schedule(): void {
    if (this.#busy.size > 0) this.#timer ??= setTimeout(() => this.#renewAll(), RENEW_EVERY_MS).unref();
  }

  async #renewAll(): Promise<void> {
    const timer = this.#timer;
    for (const [name, { untilMs }] of this.#busy) if (untilMs < performance.now()) this.#busy.delete(name);
    const queues = [...this.#busy.values()].map(({ queue }) => queue);
    this.#round = new AbortController();
    // The next round tries again, and the next send reports what is wrong.
    if (queues.length > 0) await this.#renew(queues, this.#round).catch(() => {});
    if (this.#timer === timer) this.#timer = undefined;
    this.#schedule();
  }
}
