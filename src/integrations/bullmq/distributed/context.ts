/** What the parts of one distributed queue share, and where its troubles go: to the store's events, or else to warnings. */
import { performance } from '../../../base/clock.js';
import type { PlainError } from '../../../base/errors.js';
import { EventDispatcher } from '../../../client/events.js';
import type { Handle } from '../../../client/handle.js';
import { toSendError } from '../../../destinations/redis/send-error.js';
import type { Link } from './link.js';
import { Receipts } from './receipts.js';

/** A store's default, for a machine that has none. */
const MAX_MESSAGE_BYTES = 2 ** 24;
const REPORT_EVERY_MS = 10_000;

export class Context {
  readonly link: Link;
  readonly receipts: Receipts;
  readonly maxMessageBytes: number;
  /** How long a worker may be silent before its jobs go to others. */
  readonly stallMs: number;
  readonly #name: string;
  readonly #events: EventDispatcher;
  #reportedAtMs = -Infinity;

  constructor(link: Link, handle: Handle | undefined, name: string, stallMs: number) {
    this.link = link;
    this.receipts = new Receipts(link.queue);
    this.maxMessageBytes = handle?.maxMessageBytes ?? MAX_MESSAGE_BYTES;
    this.stallMs = stallMs;
    this.#name = name;
    this.#events = handle?.session.events ?? new EventDispatcher();
    if (!handle) this.#events.start();
  }

  readonly error = (detail: PlainError): void => this.#events.dispatch({ event: 'error', detail });

  dead(id: string, reason: string): void {
    this.#events.dispatch({ event: 'dead', detail: { queue: this.#name, id, reason } });
  }

  /** In an outage each of a worker's connections fails again and again. */
  redisFailed(cause: unknown): void {
    if (this.link.closed.aborted || performance.now() - this.#reportedAtMs < REPORT_EVERY_MS) return;
    this.#reportedAtMs = performance.now();
    const { code, message } = toSendError(cause, 'sent');
    this.error({ code, message: `A consumer of ${JSON.stringify(this.#name)} is held up. ${message}` });
  }
}
