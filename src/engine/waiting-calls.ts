import { fromPlainError, type PlainError, SpillwayError, toPlainError } from '../base/errors.js';
import type { Call, CallName, Request } from '../ipc/calls.js';
import { type Context, NOT_YET, UntilChange } from './context.js';
import type { Floods } from './queues/floods.js';

/** These see everything that was accepted before they were made. */
const BEHIND_PUSHES = new Set<CallName>([
  'flush',
  'stats',
  'empty',
  'list',
  'sweep',
  'bury',
  'clear',
  'remove',
  'verify',
  'get',
  'cancel',
  'promote',
  'takenKeys',
  'takeKeys',
  'result',
  'history',
  'beginLeaving',
]);
/** Their callers would only ask again. */
const WAITS_THROUGH_DISK_ERRORS = new Set<CallName>([
  'empty',
  'result',
  'takeJobs',
  'failJob',
  'postponeJob',
  'finishJob',
  'progress',
  'claim',
  'takeBatch',
  'settle',
  'rewind',
  'report',
]);

/** They are pushes too, and must not overtake earlier ones. */
function hasFollowUps({ name, request }: Call): boolean {
  return name === 'finishJob' && !!(request as Request<'finishJob'>).followUps;
}

type Queue = UntilChange['queue'];

interface Waiting {
  readonly call: Call;
  readonly arrival: number;
  /** The ticket counter when it arrived. */
  readonly ticket: number;
  parkedOn: Queue | undefined;
}

/**
 * The calls that have no reply yet, and which of them a turn may answer. One that waits for its queue to change is
 * parked, so that idle readers cost a turn nothing.
 */
export class WaitingCalls {
  /** The last turn had no room for them all. */
  isDue = false;
  /** Some have been woken since they were last asked. */
  hasWoken = false;
  /** In the last turn, a consumer was left waiting for jobs that are there. */
  isAnyoneThrottled = false;
  /** In the last turn, one had to wait for pushes that were still in the lanes. */
  isAnyBehind = false;
  /** The one that is being answered. */
  current: Call | undefined;
  readonly #context: Context;
  readonly #countQueuesUsed: () => number;
  readonly #calls = new Map<Call, Waiting>();
  readonly #ready = new Set<Waiting>();
  readonly #awaitingEnd = new Set<Call>();
  readonly #parked = new Map<Queue, Set<Waiting>>();
  /** While `answer` runs: the calls that it goes through. */
  #asking: Waiting[] | undefined;
  #arrivalCount = 0;

  constructor(context: Context, countQueuesUsed: () => number) {
    this.#context = context;
    this.#countQueuesUsed = countQueuesUsed;
  }

  /** Some wait for time to pass, or for something else that wakes nobody. */
  get isAnyReady(): boolean {
    return this.#ready.size > 0;
  }

  /** Some wait for jobs to end. */
  get isAnyAwaitingEnd(): boolean {
    return this.#awaitingEnd.size > 0;
  }

  add(call: Call, ticket: number): void {
    const waiting = { call, arrival: this.#arrivalCount++, ticket, parkedOn: undefined };
    this.#calls.set(call, waiting);
    this.#ready.add(waiting);
    if (call.name === 'empty' || call.name === 'result') this.#awaitingEnd.add(call);
  }

  delete(call: Call): void {
    const waiting = this.#calls.get(call);
    if (!waiting) return;
    this.#calls.delete(call);
    this.#awaitingEnd.delete(call);
    this.#ready.delete(waiting);
    const { parkedOn } = waiting;
    const others = parkedOn && this.#parked.get(parkedOn);
    if (parkedOn && others?.delete(waiting) && others.size === 0) this.#wake(parkedOn);
  }

  clear(): void {
    for (const call of this.#calls.keys()) this.delete(call);
  }

  /** For a failed turn, whose queues are thrown away. */
  wakeAll(): void {
    this.#asking = undefined;
    for (const queue of this.#parked.keys()) this.#wake(queue);
  }

  /**
   * In the order they came, and only as many as one commit has room for. A call leaves the list, and gets its reply,
   * only if the turn commits.
   */
  answer(
    storedBelowTicket: number,
    floods: Floods,
    trouble: PlainError | undefined,
    ask: (call: Call, isBehind: boolean) => unknown,
  ): void {
    this.isDue = false;
    this.hasWoken = false;
    this.isAnyoneThrottled = false;
    this.isAnyBehind = false;
    if (this.#ready.size === 0) return;
    const isHeldBack = movesAndFollowers(this.#context);
    const { rows } = this.#context;
    let { turnBytes: leftBytes, queuesPerTurn: leftQueueCount } = this.#context;
    this.#asking = [...this.#ready].sort((left, right) => left.arrival - right.arrival);
    for (const waiting of this.#asking) {
      const { call } = waiting;
      const isBehind = BEHIND_PUSHES.has(call.name)
        ? waiting.ticket > Math.min(storedBelowTicket, floods.firstTicket(call))
        : (hasFollowUps(call) && waiting.ticket > storedBelowTicket) || floods.holdsReader(call, waiting.ticket);
      this.isAnyBehind ||= isBehind;
      if (isHeldBack(call) || (isBehind && (!trouble || call.name === 'empty'))) continue;
      this.isDue = leftBytes <= 0 || leftQueueCount <= 0;
      if (this.isDue) break;
      const beforeBytes = rows.touchedBytes;
      const beforeQueueCount = this.#countQueuesUsed();
      this.current = call;
      // While the lanes cannot be stored, a flush fails and the other calls show what is in the store.
      const answer = isBehind && trouble && call.name === 'flush' ? fromPlainError(trouble) : ask(call, isBehind);
      this.current = undefined;
      if (answer instanceof UntilChange) this.#park(waiting, answer.queue);
      else if (answer === NOT_YET) this.isAnyoneThrottled ||= call.name === 'takeJobs';
      else this.#context.afterCommit(() => this.#reply(call, answer));
      // One that goes on waiting is asked first in every turn, and must not use up the room of those behind it.
      if (answer instanceof UntilChange || answer === NOT_YET) continue;
      leftBytes -= rows.touchedBytes - beforeBytes;
      leftQueueCount -= this.#countQueuesUsed() - beforeQueueCount;
    }
    this.#asking = undefined;
  }

  /** Limits that have been asked for, so that nothing is dropped by those that they replace. */
  *newLimits(): Generator<Request<'configure'>> {
    for (const { call } of this.#ready) if (call.name === 'configure') yield call.request as Request<'configure'>;
  }

  failImpatient(trouble: PlainError): void {
    for (const call of this.#calls.keys()) if (!WAITS_THROUGH_DISK_ERRORS.has(call.name)) this.fail(call, trouble);
  }

  fail(call: Call, error: PlainError): void {
    this.delete(call);
    call.fail(error);
  }

  #reply(call: Call, answer: unknown): void {
    this.delete(call);
    if (answer instanceof SpillwayError) call.fail(toPlainError(answer, answer.code));
    else call.reply(answer);
  }

  #park(waiting: Waiting, queue: Queue): void {
    this.#ready.delete(waiting);
    waiting.parkedOn = queue;
    this.#parked.set(queue, (this.#parked.get(queue) ?? new Set()).add(waiting));
    queue.onChange ??= () => this.#wake(queue);
  }

  #wake(queue: Queue): void {
    queue.onChange = undefined;
    for (const waiting of this.#parked.get(queue) ?? []) {
      waiting.parkedOn = undefined;
      this.#ready.add(waiting);
      // The end of a drain goes out with its last commit.
      const isPrompt = queue.isPrompt || waiting.call.name === 'empty';
      if (this.#asking && isPrompt) this.#asking.push(waiting);
      else this.hasWoken = true;
    }
    this.#parked.delete(queue);
  }
}

/**
 * Picks out, from calls in their order, those that end in a retry, a dead letter or a follow-up for which this turn has no room. A
 * forwarder's later calls go with them, or settling the rest of a batch would count its refused messages as delivered.
 */
function movesAndFollowers(context: Context): (call: Call) => boolean {
  const stopped = new Set<string>();
  let holdsOutcome = false;
  return (call) => {
    if (context.mayMove) return false;
    const { name, request } = call;
    if (name === 'failJob' || name === 'postponeJob' || hasFollowUps(call)) {
      holdsOutcome = true;
      return true;
    }
    // A consumer that closes goes by its flush. On a full disk that could wait for ever.
    if (name === 'flush') return holdsOutcome && context.mayWrite;
    if (name !== 'settle' && name !== 'takeBatch' && name !== 'rewind') return false;
    const { queue, failures, retries } = request as Request<'settle'>;
    if (failures || retries) stopped.add(queue);
    return stopped.has(queue);
  };
}
