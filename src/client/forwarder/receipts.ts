import { clearTimeout, setTimeout } from '../../base/clock.js';
import { codeOf, messageOf } from '../../base/errors.js';
import type { Message } from '../../base/message.js';
import { checkOptions, checkValue, idList, number, rule } from '../../base/options.js';
import { type Deferred, deferred } from '../../base/waiting.js';
import {
  BlockedError,
  type RetryLaterOptions,
  retryAfterMsOf,
  type SendErrorOptions,
  UnreachableError,
} from '../../destinations/contract.js';
import { hideCredentials } from '../../destinations/secrets.js';
import type { StepAside } from '../../ipc/calls.js';
import { DURATION_MAX_MS } from '../push-options.js';
import type { Culprits } from './culprits.js';
import type { Batch, Source } from './source.js';

/** Each call to the engine walks the whole batch, so receipts are gathered for this long. */
const GATHER_MS = 10;
/** With less, a message that always steps aside would keep the disk busy. */
const DELAY_MIN_MS = 50;
const ERROR_CHARACTERS = 200;
const RETRY_RULES = { delayMs: number(0, Number.MAX_SAFE_INTEGER), error: rule('anything', () => true) };
const IN_DOUBT =
  'retryLater was called for a once-only batch that may have arrived. While context.inDoubt is true, send it whole.';
const GIVEN_UP = 'This send has ended or was given up, so it must not apply its batch.';

/** What stays the same for all of a forwarder's batches. */
export interface Delivery<T> {
  readonly source: Pick<Source<T>, 'settle'>;
  readonly culprits: Culprits;
  readonly onceOnly: boolean;
  readonly attempts: number;
}

/** What one `send` says of single messages. Only the first receipt for a message counts, and unknown ids are ignored. */
export class Receipts<T> {
  asideCount = 0;
  #confirmedCount = 0;
  readonly #batch: Batch<T>;
  readonly #messages: readonly Message<T>[];
  readonly #delivery: Delivery<T>;
  /** Those with no receipt. Made only when needed, since ids cost time. */
  #open: Map<string, Message<T>> | undefined;
  #confirmedIds: string[] = [];
  #confirmed: Message<T>[] = [];
  readonly #retries = new Map<Message<T>, StepAside>();
  #stored: Deferred<void> | undefined;
  #timer: NodeJS.Timeout | undefined;
  #refusal: Error | undefined;
  #isOver = false;

  constructor(batch: Batch<T>, messages: readonly Message<T>[], delivery: Delivery<T>) {
    this.#batch = batch;
    this.#messages = messages;
    this.#delivery = delivery;
  }

  confirm(ids: readonly string[]): void {
    checkValue('confirm', 'ids', ids, idList);
    if (this.#isOver) return;
    this.#confirm(ids);
    this.#timer ??= setTimeout(() => this.#store(), GATHER_MS);
  }

  retryLater(ids: readonly string[], options: RetryLaterOptions = {}): Promise<void> {
    checkValue('retryLater', 'ids', ids, idList);
    checkOptions('retryLater', options, RETRY_RULES);
    if (ids.length === 0) return Promise.resolve();
    if (this.#isOver) return this.#unlessOver(Promise.resolve());
    if (this.#delivery.onceOnly && this.#batch.inDoubt) {
      this.#refusal = new BlockedError(IN_DOUBT);
      throw this.#refusal;
    }
    const error = options.error === undefined ? undefined : hideCredentials(messageOf(options.error));
    const waitMs = Math.max(DELAY_MIN_MS, options.delayMs ?? 0, retryAfterMsOf(options.error) ?? 0);
    const retry = {
      delayMs: Math.min(DURATION_MAX_MS, Math.ceil(waitMs)),
      backsOff: options.delayMs === undefined,
      error: error?.slice(0, ERROR_CHARACTERS),
    };
    const code = codeOf(options.error);
    const isOutage = code === 'ERR_UNREACHABLE';
    const { culprits, attempts } = this.#delivery;
    this.#batch.asideReason = error ?? this.#batch.asideReason ?? '';
    this.#takeConfirmed();
    for (const message of this.#take(ids)) {
      this.asideCount++;
      const fault = culprits.faultOf(message, culprits.deliveryCount, isOutage);
      if (fault !== 'proven') this.#batch.asideCode = code;
      if (fault !== 'unknown') this.#retries.set(message, { ...retry, attemptsMax: attempts });
      else if (!retry.backsOff) this.#retries.set(message, retry);
      else this.#retries.set(message, { ...retry, delayMs: Math.max(retry.delayMs, culprits.waitMsOf(message)) });
    }
    this.#stored ??= deferred();
    const { promise } = this.#stored;
    if (this.#delivery.onceOnly) this.#store();
    else this.#timer ??= setTimeout(() => this.#store(), GATHER_MS);
    return this.#unlessOver(promise);
  }

  /** About how many a send that throws this has delivered. An id that it gives twice counts twice. */
  confirmedCountWith(error: unknown): number {
    const { delivered } = (error ?? {}) as SendErrorOptions;
    return Math.min(this.#messages.length, this.#confirmedCount + (Array.isArray(delivered) ? delivered.length : 0));
  }

  /** `send` has resolved, so the caller is to settle all the rest. Throws if that would pass off unsent ones as sent. */
  succeeded(): void {
    if (this.#refusal) throw this.#refusal;
    this.#isOver = true;
    if ((this.#open?.size ?? 1) > 0) {
      this.#batch.hasProgress = true;
      this.#delivery.culprits.delivered();
    }
    this.#confirmedIds = [];
    if (this.#timer) this.#store();
  }

  /** `send` has failed. Returns the messages with no receipt. */
  failed(delivered: unknown): readonly Message<T>[] {
    this.#isOver = true;
    if (Array.isArray(delivered)) this.#confirm(delivered);
    this.#store();
    return this.#open ? [...this.#open.values()] : this.#messages;
  }

  /** A once-only send that was given up must not apply the rest: the whole batch may be sent again, and be skipped. */
  #unlessOver(stored: Promise<void>): Promise<void> {
    if (!this.#delivery.onceOnly) return stored;
    const checked = stored.then(() => {
      if (this.#isOver) throw new UnreachableError(GIVEN_UP);
    });
    // One that does not await it must not end the process.
    checked.catch(() => {});
    return checked;
  }

  #take(ids: readonly string[]): Message<T>[] {
    const taken: Message<T>[] = [];
    for (const id of ids) {
      this.#open ??= new Map(this.#messages.map((message) => [message.id, message]));
      const message = this.#open.get(id);
      if (message) taken.push(message);
      this.#open.delete(id);
    }
    return taken;
  }

  #confirm(ids: readonly string[]): void {
    for (const id of ids) this.#confirmedIds.push(id);
    this.#confirmedCount += ids.length;
    if (ids.length > 0) this.#delivery.culprits.delivered();
  }

  #takeConfirmed(): void {
    for (const message of this.#take(this.#confirmedIds)) this.#confirmed.push(message);
    this.#confirmedIds = [];
  }

  #store(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#takeConfirmed();
    if (this.#confirmed.length > 0) {
      this.#batch.hasProgress = true;
      void this.#delivery.source.settle(this.#batch, this.#confirmed);
      this.#confirmed = [];
    }
    const stored = this.#stored;
    if (!stored) return;
    this.#stored = undefined;
    const retries = [...this.#retries.values()];
    void this.#delivery.source.settle(this.#batch, [...this.#retries.keys()], { retries }).then(() => stored.resolve());
    this.#retries.clear();
  }
}
