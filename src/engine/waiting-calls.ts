import { fromPlainError, type PlainError, SpillwayError, toPlainError } from '../base/errors.js';
import type { Call, CallName, Request } from '../ipc/calls.js';
import { type Context, NOT_YET } from './context.js';

/** These see everything that was accepted before they were made. */
const BEHIND_PUSHES = new Set<CallName>(['flush', 'stats', 'empty', 'list', 'sweep', 'verify']);
/** Their callers would only ask again, so they wait out a failing disk. */
const PATIENT = new Set<CallName>(['empty', 'takeJobs', 'failJob', 'claim', 'takeBatch', 'settle', 'rewind', 'report']);

/** The calls that have no reply yet, in the order they came, and which of them a turn may answer. */
export class WaitingCalls {
  readonly #context: Context;
  /** With the ticket counter when each arrived. */
  readonly #calls = new Map<Call, number>();

  constructor(context: Context) {
    this.#context = context;
  }

  add(call: Call, nextTicket: number): void {
    this.#calls.set(call, BEHIND_PUSHES.has(call.name) ? nextTicket : 0);
  }

  delete(call: Call): void {
    this.#calls.delete(call);
  }

  clear(): void {
    this.#calls.clear();
  }

  /** A call leaves the list, and gets its reply, only if the turn commits. */
  answer(storedBelowTicket: number, trouble: PlainError | undefined, ask: (call: Call) => unknown): void {
    const isHeldBack = this.#context.mayMove ? undefined : movesAndFollowers();
    for (const [call, ticket] of this.#calls) {
      const isBehind = ticket > storedBelowTicket;
      if (isHeldBack?.(call) || (isBehind && (!trouble || call.name === 'empty'))) continue;
      // While the lanes cannot be stored, a flush fails and the other calls show what is in the store.
      const answer = isBehind && trouble && call.name === 'flush' ? fromPlainError(trouble) : ask(call);
      if (answer === NOT_YET) continue;
      this.#context.afterCommit(() => {
        this.#calls.delete(call);
        if (answer instanceof SpillwayError) call.fail(toPlainError(answer, answer.code));
        else call.reply(answer);
      });
    }
  }

  failImpatient(trouble: PlainError): void {
    for (const call of this.#calls.keys()) {
      if (PATIENT.has(call.name)) continue;
      this.#calls.delete(call);
      call.fail(trouble);
    }
  }
}

/**
 * Picks out, from calls in their order, those that end in a retry or a dead letter. A forwarder's later calls go with
 * them, or settling the rest of a batch would count its refused messages as delivered.
 */
function movesAndFollowers(): (call: Call) => boolean {
  const stopped = new Set<string>();
  return ({ name, request }) => {
    if (name !== 'settle' && name !== 'takeBatch' && name !== 'rewind') return name === 'failJob';
    const { queue, failures } = request as Request<'settle'>;
    if (failures) stopped.add(queue);
    return stopped.has(queue);
  };
}
