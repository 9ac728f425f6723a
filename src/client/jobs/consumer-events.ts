import { EventEmitter } from 'node:events';
import { queueMicrotask } from '../../base/clock.js';
import type { PlainError } from '../../base/errors.js';
import { toFailure } from '../../base/failure.js';
import { invalidOption } from '../../base/options.js';
import { quote } from '../../base/text.js';
import { captureContext } from '../../base/user-code.js';
import type { Job } from './job.js';

/** A consumer's own runs. One that is postponed, cancelled or handed back by closing has neither event. */
export interface ConsumerEvents<T = unknown> {
  completed: [job: Job<T>, value: unknown];
  /** For each failed attempt, also if the job will be retried. */
  failed: [job: Job<T>, error: unknown];
}

/** `events.once` listens for 'error' beside the event that it is asked for. */
const KNOWN_NAMES = ['completed', 'failed', 'error', 'newListener', 'removeListener'];

export class ConsumerEmitter<T> extends EventEmitter<ConsumerEvents<T>> {
  readonly #inContext = captureContext();
  readonly #onError: (error: PlainError) => void;

  /** `onError` hears of a listener that has thrown or rejected. */
  constructor(onError: (error: PlainError) => void) {
    super();
    this.#onError = onError;
    (this as EventEmitter).on('newListener', checkEventName);
  }

  /** Listeners run in a microtask, so none sees the consumer halfway through an outcome. */
  announce(event: keyof ConsumerEvents, job: Job<T>, detail: unknown): void {
    if (this.listenerCount(event) > 0) this.#emitSoon(event, job, detail);
  }

  #emitSoon(event: keyof ConsumerEvents, job: Job<T>, detail: unknown): void {
    queueMicrotask(() => {
      for (const listener of this.rawListeners(event)) {
        this.#inContext(async () => listener.call(this, job, detail)).catch((thrown) => {
          const { message, stack } = toFailure(thrown);
          this.#onError({
            code: 'ERR_LISTENER',
            message: `A consumer's '${event}' listener failed: ${quote(message)}.`,
            stack,
          });
        });
      }
    });
  }
}

/** A listener for an event that does not exist would wait for ever. */
function checkEventName(name: string | symbol): void {
  if (typeof name === 'symbol' || KNOWN_NAMES.includes(name)) return;
  throw invalidOption(`on: unknown event ${quote(String(name))}. A consumer's events are completed, failed.`);
}
