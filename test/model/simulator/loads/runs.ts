/** One run of a job, and all that must hold when it starts. */
import type { ConsumeBatchOptions } from 'spillway';
import type { App } from '../app.js';
import { type Book, type Message, MOMENT_MS } from '../book.js';

/** `unclear`: it ended so near its timeout that it may count as either. */
export type Outcome = 'done' | 'failed' | 'buried' | 'postponed' | 'timed out' | 'cancelled' | 'closed' | 'unclear';

export const GRACE_MS = 10_000;
/** A process may be held this long between its own reading of the clock and ours. */
export const SLACK_MS = 50;

export interface Reader {
  readonly app: App;
  readonly book: Book;
  /** All readers of a queue share those that decide what becomes of a job. */
  readonly options: ConsumeBatchOptions & { attempts: number };
  /** The least wait after an attempt. */
  backoffMs(attempt: number): number;
  readonly isPull: boolean;
  /** All that this queue has had. */
  readonly peers: readonly Reader[];
  /** The jobs of each call of its handler. */
  readonly calls: Run[][];
  isPaused: boolean;
  /** When it was made, or last resumed. */
  asksSinceMs: number;
  isClosing: boolean;
  /** When its closing stops waiting for jobs. */
  abortsAtMs: number;
  closedAtMs: number;
}

export class Run {
  readonly message: Message;
  readonly reader: Reader;
  readonly attempt: number;
  readonly startedAtMs: number;
  outcome: Outcome | undefined;
  outcomeAtMs = Infinity;
  /** The least time until it may run again. */
  waitMs = 0;
  abortedAtMs = Infinity;
  handlerEndedAtMs = Infinity;
  /** Its outcome is in shared memory, which outlives its process. */
  isOnBoard = false;

  constructor(message: Message, reader: Reader, attempt: number) {
    this.message = message;
    this.reader = reader;
    this.attempt = attempt;
    this.startedAtMs = message.book.simulation.now();
  }

  get hasHandlerEnded(): boolean {
    return this.handlerEndedAtMs < Infinity;
  }

  get isOpen(): boolean {
    return this.outcome === undefined && !this.reader.app.process.isDead;
  }

  get mayBeDone(): boolean {
    return this.outcome === 'done' || this.outcome === 'unclear';
  }

  get isLastAttempt(): boolean {
    return this.attempt >= (this.message.options.attempts ?? this.reader.options.attempts);
  }

  /** Whether the store must know its outcome. */
  get isSure(): boolean {
    const { simulation } = this.message.book;
    const { diedAtMs } = this.reader.app;
    if (this.outcome === undefined || this.outcome === 'unclear') return false;
    const cutAtMs = simulation.powerCutsAtMs.find((atMs) => atMs > this.startedAtMs) ?? Infinity;
    const endAtMs = Math.min(cutAtMs, this.isOnBoard ? Infinity : diedAtMs);
    if (endAtMs === Infinity) return true;
    const storedByMs = this.outcomeAtMs + MOMENT_MS;
    return this.outcome !== 'timed out' && storedByMs < endAtMs && simulation.isCalm(this.outcomeAtMs, storedByMs);
  }

  /** When its handler must give up its slot, if it has not ended. */
  get graceEndsAtMs(): number {
    const timeoutAtMs = this.startedAtMs + (this.reader.options.timeoutMs ?? Infinity);
    return Math.min(this.abortedAtMs, timeoutAtMs) + GRACE_MS - SLACK_MS;
  }

  /** Whether its own retry, and the rest of its group, must still wait for it. */
  get holdsOthersUp(): boolean {
    const { reader, message, outcome } = this;
    const nowMs = message.book.simulation.now();
    const timeoutAtMs = this.startedAtMs + (reader.options.timeoutMs ?? Infinity) - SLACK_MS;
    if (reader.app.process.isDead || this.hasHandlerEnded) return false;
    const mayBeLeft = reader.isPull || reader.isClosing || reader.app.isClosing;
    if (message.cancelAskedAtMs < Infinity) {
      const untilMs = reader.options.timeoutMs ? timeoutAtMs : message.cancelAskedAtMs + GRACE_MS;
      return !mayBeLeft && (outcome === undefined || outcome === 'cancelled') && nowMs < untilMs;
    }
    return (
      outcome === undefined ||
      (outcome === 'timed out' &&
        !mayBeLeft &&
        nowMs < this.graceEndsAtMs &&
        (!this.isLastAttempt || message.options.group !== undefined))
    );
  }

  /** The first outcome counts. */
  end(outcome: Outcome, waitMs = 0): void {
    if (this.outcome !== undefined) return;
    const { message, reader } = this;
    const { simulation } = message.book;
    this.outcomeAtMs = simulation.now();
    const overMs = this.outcomeAtMs - this.startedAtMs - (reader.options.timeoutMs ?? Infinity);
    const isByHandler = !['timed out', 'cancelled', 'closed'].includes(outcome);
    if (isByHandler && overMs > 1) this.outcome = 'timed out';
    else this.outcome = outcome !== 'timed out' && (overMs > -SLACK_MS || this.#mayHaveStalled()) ? 'unclear' : outcome;
    const hasFailed = ['failed', 'timed out', 'unclear'].includes(this.outcome);
    this.waitMs = this.outcome === 'timed out' ? reader.backoffMs(this.attempt) : waitMs;
    message.mayBeDead ||= outcome === 'buried' || (hasFailed && this.isLastAttempt);
    reader.app.log(`${message}: ${this.outcome}`);
    simulation.reach(`a run ends as ${this.outcome}`);
    if (!isByHandler || this.outcome === 'timed out') return;
    // The product looks at the clock only after the handler has returned.
    reader.app.process.post(simulation.now(), () => {
      if (!this.#mayHaveStalled()) return;
      this.outcome = 'unclear';
      message.mayBeDead ||= this.isLastAttempt;
    });
  }

  #mayHaveStalled(): boolean {
    const { reader, message } = this;
    return (
      reader.options.timeoutMs !== undefined && message.book.simulation.heldApps.since(this.startedAtMs - SLACK_MS)
    );
  }
}

/** For a run that is not yet among its message's. */
export function checkStart(run: Run): void {
  const { message, reader } = run;
  const { book } = message;
  const { simulation } = book;
  const refuse = (isWrong: unknown, why: string): void => simulation.check(!isWrong, () => `${message} starts ${why}.`);
  refuse(message.isCancelled, 'after it was cancelled');
  refuse(message.buriedAtMs < Infinity && !book.revivals.since(message.buriedAtMs), 'after it was buried');
  refuse(book.isSurelyPaused, 'in a paused queue');
  refuse(reader.isPaused || reader.isClosing || reader.app.isClosing, 'in a consumer that is paused or closing');
  const expiresAtMs = message.returnedAtMs + (message.options.ttlMs ?? Infinity);
  const hasExpired = run.startedAtMs > expiresAtMs + MOMENT_MS && simulation.isCalm(run.startedAtMs - MOMENT_MS);
  refuse(
    hasExpired && !message.mayBeRevived && !simulation.clockJumps.since(message.beganAtMs),
    'after it has expired',
  );
  const replacement = message.twins.find(
    (twin) => twin.options.replace && message.precedes(twin) && twin.runs.length > 0,
  );
  refuse(replacement && !message.mayBeRevived && !replacement.mayBeLost, `after its replacement ${replacement}`);
  checkAfterLastRun(run, refuse);
  checkLimits(run, refuse);
  book.checkGroupOrder(message);
  if (message.runs.length > 0) return;
  checkOrder(run, refuse);
  checkPromptness(run, refuse);
}

type Refuse = (isWrong: unknown, why: string) => void;

function checkAfterLastRun(run: Run, refuse: Refuse): void {
  const { message, reader, attempt } = run;
  const { simulation, promotions } = message.book;
  const last = message.runs.at(-1);

  const mayHaveDied = simulation.unseenStarts.since(last?.startedAtMs ?? message.beganAtMs);
  refuse(attempt > (message.options.attempts ?? reader.options.attempts), `attempt ${attempt}, which is one too many`);
  if (!last) {
    refuse(attempt !== 1 && !mayHaveDied, `at attempt ${attempt}`);
    return;
  }
  refuse(last.holdsOthersUp, 'while it is still running');
  if (!last.isSure) return;
  refuse(last.outcome === 'done', 'again after it was done');
  if (message.mayBeRevived) return;
  const hasFailed = last.outcome === 'failed' || last.outcome === 'timed out';
  refuse(last.outcome === 'buried', 'again after it became a dead letter');
  const expected = last.attempt + Number(hasFailed);
  refuse(
    mayHaveDied ? attempt < expected : attempt !== expected,
    `at attempt ${attempt} after attempt ${last.attempt} ${last.outcome}`,
  );
  const mayBeSooner =
    message.mayHaveMoved || promotions.since(last.outcomeAtMs) || simulation.clockJumps.since(last.outcomeAtMs);
  const earlyMs = last.outcomeAtMs + last.waitMs - run.startedAtMs;
  refuse(earlyMs > 1 && !mayBeSooner, `again ${earlyMs.toFixed(0)} ms before its wait is over`);
}

function checkLimits(run: Run, refuse: Refuse): void {
  const { message, reader, startedAtMs } = run;
  const { simulation, messages } = message.book;
  const { maxConcurrency = Infinity, maxPerSecond = Infinity } = reader.options;
  const runs = messages.flatMap((other) => other.runs);
  const { group } = message.options;

  const rival = runs.find(
    (other) => group !== undefined && other.message.options.group === group && other.holdsOthersUp,
  );
  refuse(rival, `beside ${rival?.message} of its group`);
  const openCount = runs.filter((other) => other.isOpen && other.message.cancelAskedAtMs === Infinity).length;
  refuse(openCount >= maxConcurrency, `beside ${openCount} others, past maxConcurrency`);
  const recentCount = runs.filter((other) => other.startedAtMs > startedAtMs - 500).length;
  const isTooFast = recentCount > maxPerSecond * (0.55 + SLACK_MS / 1000) + 1;
  refuse(isTooFast && simulation.isCalm(startedAtMs - 500), `after ${recentCount} others in 500 ms, past maxPerSecond`);
}

/** One consumer starts jobs by priority, then as pushed. It shows when a job comes that should have come sooner. */
function checkOrder(run: Run, refuse: Refuse): void {
  const { message, reader } = run;
  const { simulation, messages } = message.book;
  const hasLeft = ({ app, closedAtMs }: Reader): boolean => {
    const leftAtMs = Math.min(closedAtMs, app.endedAtMs);
    return (
      leftAtMs + MOMENT_MS < message.beganAtMs && simulation.isCalm(message.beganAtMs - MOMENT_MS, message.beganAtMs)
    );
  };
  if (!message.keepsItsPlace || !reader.peers.every((peer) => peer === reader || hasLeft(peer))) return;
  for (const other of messages) {
    const first = other.runs[0];
    if (first?.reader !== reader) continue;
    refuse(other.priority === message.priority && message.precedes(other), `after ${other}, which was pushed later`);
    const hadTime =
      message.returnedAtMs + MOMENT_MS < first.startedAtMs &&
      simulation.isCalm(first.startedAtMs - MOMENT_MS, first.startedAtMs);
    refuse(
      other.priority > message.priority && (hadTime || message.precedes(other)),
      `after ${other}, which is less urgent`,
    );
  }
}

/** A job does not wait while a consumer has nothing to do. */
function checkPromptness(run: Run, refuse: Refuse): void {
  const { message, reader, startedAtMs } = run;
  const { simulation, messages, resumes } = message.book;
  const { delayMs = 0, runAt, group } = message.options;
  const fromMs = startedAtMs - MOMENT_MS;
  const wasReady = !runAt && !group && message.returnedAtMs + delayMs < fromMs && !simulation.clockJumps.since(0);
  if (!wasReady || message.mayBeRevived || !simulation.isCalm(fromMs) || simulation.deaths.since(message.beganAtMs))
    return;
  // Through such buffers, a grant of large messages can be on its way for longer than a moment.
  if (simulation.has('small socket buffers', 0.2)) return;
  const wasAsking = reader.asksSinceMs < fromMs && !resumes.since(fromMs);
  const wasBusy = (other: Run): boolean => other.handlerEndedAtMs > fromMs && !other.reader.app.process.isDead;
  refuse(wasAsking && !messages.some(({ runs }) => runs.some(wasBusy)), 'late, though its consumer had nothing to do');
}
