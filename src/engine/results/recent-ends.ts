/** For a call of `result` that came straight after its push, and still later than the job's end. */
import type { Request } from '../../ipc/calls.js';
import { type Context, NOT_YET, type NotYet } from '../context.js';
import { unknownJobError, type Verdict } from './verdicts.js';

/** In place of a holder: a forwarder delivered it, so it has no value. */
export const NO_HOLDER = Infinity;

const SLOTS = 2 ** 16;
const FIELDS = 3;
/** A thread that is reconnecting misses events. */
const ASK_EVERY_MS = 1000;
const FORGET_AFTER_MS = 10_000;

export class RecentEnds {
  readonly #context: Context;
  /** `ticket, queue key, holder` of the last jobs that ended without a report, each in the slot of its ticket. */
  #ends: Float64Array | undefined;
  /** By ticket, the values that threads have been asked for, the least recent first. */
  readonly #sought = new Map<number, { askedAtMs: number; verdict?: Verdict }>();

  constructor(context: Context) {
    this.#context = context;
  }

  add(ticket: number, queueKey: number, holder: number): void {
    const at = (ticket & (SLOTS - 1)) * FIELDS;
    this.#ends ??= new Float64Array(SLOTS * FIELDS);
    this.#ends[at] = ticket;
    this.#ends[at + 1] = queueKey;
    this.#ends[at + 2] = holder;
  }

  /** Asks the thread that ran the job, and waits for as long as that lives. */
  seek(ticket: number, queueKey: number): Verdict | NotYet {
    const sought = this.#sought.get(ticket);
    if (sought?.verdict) return sought.verdict;
    const at = (ticket & (SLOTS - 1)) * FIELDS;
    if (this.#ends?.[at] !== ticket || this.#ends[at + 1] !== queueKey) return unknownJobError();
    const holder = this.#ends[at + 2];
    if (holder === NO_HOLDER) return {};
    if (!this.#context.isAlive(holder)) return unknownJobError();
    const { steadyMs } = this.#context;
    if (sought && steadyMs < sought.askedAtMs + ASK_EVERY_MS) return NOT_YET;
    this.#sought.delete(ticket);
    for (const [other, { askedAtMs }] of this.#sought) {
      if (steadyMs < askedAtMs + FORGET_AFTER_MS) break;
      this.#sought.delete(other);
    }
    this.#sought.set(ticket, { askedAtMs: steadyMs });
    this.#context.emit({ event: 'sought', detail: { ticket, holder } });
    return NOT_YET;
  }

  answer({ ticket, value, isLost }: Request<'lateResult'>): null {
    const sought = this.#sought.get(ticket);
    if (sought) sought.verdict ??= isLost ? unknownJobError() : { value };
    return null;
  }
}
