/**
 * The owner's loop. It knows no sockets, timers or user code.
 *
 * E1  A turn is one transaction: take in the lanes, apply outcomes, move what is due, answer calls.
 * E2  Nothing that a turn decides is seen outside before it commits: not a reply, an event or free space in a lane.
 * E3  A failed turn is handled as a crash. Memory is thrown away, and the next turn reads the store again.
 * E4  While the lanes cannot be stored, pushes are refused and turns go on without the lanes, so the backlog drains.
 * E5  Moving a message takes room for a second copy. If that is what does not fit, turns go on without moves too.
 */
import { type PlainError, SpillwayError, toPlainError } from '../base/errors.js';
import { Board } from '../protocol/board.js';
import type { CallName, EngineEvent, Request } from '../protocol/calls.js';
import { currentBoot, recoverRing, reportReboot } from '../recovery/replay.js';
import { keepFile } from '../recovery/set-aside.js';
import type { Storage } from '../recovery/storage.js';
import { Admission, type Control } from '../ring/control.js';
import type { Harvest, Intake } from '../ring/intake.js';
import { storedMarks } from '../wal/schema.js';
import { type Clock, NOT_YET } from './context.js';
import { Ledger, readStoreRow } from './ledger.js';
import { Monitor } from './monitor.js';
import { dropOldest } from './overflow.js';
import { Service } from './service.js';
import { Turn } from './turn.js';

export interface Call {
  readonly name: CallName;
  readonly request: Request<CallName>;
  reply(result: unknown): void;
  fail(error: PlainError): void;
}

/** `busy`: more work is ready now. `active`: this turn moved messages. */
export type Pace = 'busy' | 'active' | 'idle';

const INTAKE_MAX_BYTES = 8 * 2 ** 20;
const INTAKE_MIN_BYTES = 16_384;
const BUSY_BYTES = 2 ** 18;
const RETRY_MS = 250;
const MOVE_RETRY_MS = 1000;
/** A full disk takes pushes again once it has this much room. */
const RESUME_BYTES = 2 ** 18;
const PATROL_MS = 100;
const SIDE_SWEEP_MS = 10_000;
/** These see everything that was accepted before they were made. */
const BEHIND_PUSHES = new Set<CallName>(['flush', 'stats', 'empty', 'list', 'sweep', 'verify']);
/** Their callers would only ask again, so they wait out a failing disk. */
const PATIENT = new Set<CallName>(['empty', 'takeJobs', 'failJob', 'claim', 'takeBatch', 'settle', 'rewind', 'report']);

export class Engine {
  readonly #folder: string;
  readonly #storage: Storage;
  readonly #clock: Clock;
  readonly #control: Control;
  readonly #intake: Intake;
  readonly #turn: Turn;
  readonly #monitor: Monitor;
  readonly #emit: (event: EngineEvent) => void;
  /** Each waiting call, with the ticket counter when it arrived. */
  readonly #calls = new Map<Call, number>();
  #service: Service | undefined;
  #hasStarted = false;
  #isStopping = false;
  #isUrged = true;
  #storedBelowTicket = 0;
  #intakeBytes = INTAKE_MAX_BYTES;
  #trouble: (PlainError & { admission: Admission }) | undefined;
  #intakeAtMs = 0;
  #resumeBytes = RESUME_BYTES;
  #patrolAtMs = 0;
  #sideSweepAtMs = 0;
  #wakeAt = 0;

  constructor(folder: string, storage: Storage, clock: Clock, emit: (event: EngineEvent) => void) {
    this.#folder = folder;
    this.#storage = storage;
    this.#clock = clock;
    this.#emit = emit;
    const report = (detail: PlainError): void => emit({ event: 'error', detail });
    const row = readStoreRow(storage.rows);
    reportReboot(folder, row, report);
    ({ control: this.#control, intake: this.#intake } = recoverRing(folder, row, report));
    this.#turn = new Turn(folder, storage, this.#intake, emit);
    this.#monitor = new Monitor(this.#turn);
  }

  submit(call: Call): void {
    this.#calls.set(call, BEHIND_PUSHES.has(call.name) ? this.#control.nextTicket() : 0);
    this.#isUrged = true;
  }

  cancel(call: Call): void {
    this.#calls.delete(call);
  }

  /** Someone may have died: look at the locks in the next turn. */
  suspectDeath(): void {
    this.#patrolAtMs = 0;
  }

  runTurn(): Pace {
    const turn = this.#turn;
    turn.begin(this.#clock);
    const patrols = turn.steadyMs >= this.#patrolAtMs;
    const takesIn = this.#mayTakeIn();
    if (!patrols && !this.#hasWork(takesIn)) return 'idle';
    if (patrols) {
      this.#patrolAtMs = turn.steadyMs + PATROL_MS;
      turn.forgetLiveness();
    }
    this.#isUrged = false;

    let harvest: Harvest | undefined;
    try {
      this.#storage.transact(() => {
        harvest = this.#work(takesIn, patrols);
        return { messageCount: (turn.ledger as Ledger).messageCount, hasAdded: !!harvest?.sizeBytes };
      });
    } catch (error) {
      this.#recover(error, takesIn);
      return takesIn ? 'busy' : 'idle';
    }
    const pace = this.#afterCommit(this.#service as Service, harvest);
    if (this.#isStopping || !this.#storage.maintain(turn.steadyMs)) return pace;
    this.#isUrged = true;
    return 'busy';
  }

  /** Stores what the lanes hold now, and notes that the engine stopped in good order. */
  finish(): void {
    const belowTicket = this.#control.nextTicket();
    this.#calls.clear();
    this.#isStopping = true;
    do {
      this.#patrolAtMs = 0;
      this.runTurn();
    } while (this.#storedBelowTicket < belowTicket && !this.#trouble);
    this.#storage.finish();
  }

  close(): void {
    this.#intake.close();
    this.#control.close();
  }

  /** E4. A failed turn costs the engine its memory, so on a full disk it does not try while there is plainly no room. */
  #mayTakeIn(): boolean {
    const { steadyMs } = this.#turn;
    if (steadyMs < this.#intakeAtMs) return false;
    if (this.#trouble?.admission !== Admission.DISK_FULL || this.#storage.hasRoom(this.#resumeBytes)) return true;
    this.#intakeAtMs = steadyMs + RETRY_MS;
    return false;
  }

  #hasWork(takesIn: boolean): boolean {
    if (this.#isUrged || this.#turn.nowMs >= this.#wakeAt || (takesIn && this.#intake.hasUnread())) return true;
    return this.#service?.jobs.isEmpty === false;
  }

  /** E1 */
  #work(takesIn: boolean, patrols: boolean): Harvest | undefined {
    const service = this.#service ?? this.#load();
    const { ledger } = service;
    if (!this.#hasStarted) {
      ledger.row.boot = currentBoot();
      ledger.row.lanes = [];
      ledger.recordMarks(this.#intake.marks(), this.#control.nextTicket());
    }
    const harvest = takesIn ? this.#takeIn(ledger) : undefined;
    this.#monitor.sample(ledger); // After the intake, or what a dead process left would pass for a rate.
    service.jobs.collect();
    if (patrols) service.batches.collect();
    if (this.#turn.mayMove) ledger.advance();
    if (ledger.row.overflow === 'drop-oldest' && !dropOldest(ledger)) this.#isUrged = true;
    service.dispatch.preempt();
    this.#answerCalls(service, harvest?.belowTicket ?? this.#storedBelowTicket);
    this.#monitor.checkPressure(ledger);
    if (patrols) for (const queue of ledger.queues.values()) queue.history.save(this.#isStopping);
    if (this.#isStopping && !this.#trouble) ledger.row.boot = null;
    ledger.flush();
    return harvest;
  }

  #load(): Service {
    const ledger = new Ledger(this.#turn);
    this.#turn.ledger = ledger;
    // A commit that reported failure may have happened all the same, and its records must not be taken twice.
    const marks = storedMarks(ledger.row);
    for (const [lane, { position }] of this.#intake.marks())
      if ((marks.get(lane)?.position ?? 0) <= position) marks.delete(lane);
    this.#intake.release({ marks });
    this.#service = new Service(this.#turn, ledger, new Board(this.#control.spare), this.#monitor);
    return this.#service;
  }

  #takeIn(ledger: Ledger): Harvest {
    const sink = {
      accept: ledger.accept.bind(ledger),
      damaged: (path: string): void => {
        const message = `Accepted messages in ${path} could not be read and are lost. ${keepFile(this.#folder, path)}`;
        this.#turn.emit({ event: 'error', detail: { code: 'ERR_DAMAGED', message } });
      },
    };
    const harvest = this.#intake.read(sink, this.#intakeBytes);
    if (harvest.marks.size > 0) ledger.recordMarks(harvest.marks, harvest.belowTicket);
    return harvest;
  }

  #answerCalls(service: Service, storedBelowTicket: number): void {
    const tickets = { storedBelow: storedBelowTicket, next: () => this.#control.nextTicket() };
    const heldBack = this.#turn.mayMove ? undefined : movesAndFollowers();
    for (const [call, ticket] of this.#calls) {
      if (heldBack?.(call)) continue;
      const isBehind = ticket > storedBelowTicket;
      const trouble = this.#trouble;
      if (isBehind && (!trouble || call.name === 'empty')) continue;
      // While the lanes cannot be stored, a flush fails and the other calls show what is in the store.
      const answer =
        isBehind && trouble && call.name === 'flush'
          ? new SpillwayError(trouble.code, trouble.message)
          : service.answer(call.name, call.request, tickets);
      if (answer === NOT_YET) continue;
      this.#turn.afterCommit(() => {
        this.#calls.delete(call);
        if (answer instanceof SpillwayError) call.fail(toPlainError(answer, answer.code));
        else call.reply(answer);
      });
    }
  }

  /** E2 */
  #afterCommit(service: Service, harvest: Harvest | undefined): Pace {
    const turn = this.#turn;
    const hasLeftovers = harvest !== undefined && harvest.sizeBytes >= this.#intakeBytes;
    this.#hasStarted = true;
    if (harvest) {
      this.#resumeBytes = RESUME_BYTES;
      this.#storedBelowTicket = harvest.belowTicket;
      this.#intakeBytes = Math.min(INTAKE_MAX_BYTES, this.#intakeBytes * 2);
      if (!hasLeftovers) this.#trouble = undefined;
    }
    this.#control.publishLimits(service.ledger.limits(), this.#trouble?.admission, () => {
      if (harvest) this.#intake.release(harvest);
    });
    const movedAny = turn.commit() || !!harvest?.sizeBytes;
    if (harvest) this.#intake.removeSideFiles(harvest.sideFiles);
    if (turn.steadyMs >= this.#sideSweepAtMs) {
      this.#sideSweepAtMs = turn.steadyMs + SIDE_SWEEP_MS;
      this.#intake.removeSideFiles();
    }
    this.#wakeAt = this.#turn.mayMove ? service.ledger.wakeAt() : Infinity;
    if (hasLeftovers || this.#isUrged || this.#wakeAt <= turn.nowMs || (harvest?.sizeBytes ?? 0) >= BUSY_BYTES)
      return 'busy';
    // A turn's later calls can free what an earlier one waits for, and so can time under a rate limit.
    this.#isUrged = movedAny || this.#isAnyoneThrottled(service);
    return movedAny ? 'active' : 'idle';
  }

  #isAnyoneThrottled({ jobs }: Service): boolean {
    for (const { queue } of jobs.allConsumers()) if (queue.backlog.waitingCount > 0 && !queue.row.paused) return true;
    return false;
  }

  /** E3, E4, E5 */
  #recover(error: unknown, tookIn: boolean): void {
    this.#service = undefined;
    this.#turn.abandon();
    const trouble = this.#storage.afterFailure(error);
    const isDiskFull = trouble.code === 'ERR_DISK_FULL';
    if (trouble.code !== this.#trouble?.code) this.#emit({ event: 'error', detail: trouble });
    this.#trouble = { ...trouble, admission: isDiskFull ? Admission.DISK_FULL : Admission.FAILING };
    this.#control.refuse(this.#trouble.admission);
    this.#wakeAt = Infinity;
    this.#isUrged = tookIn;
    if (tookIn) {
      // A group goes in whole, so the least that can be taken may still be large.
      if (this.#intakeBytes === INTAKE_MIN_BYTES)
        this.#resumeBytes = Math.max(RESUME_BYTES, this.#storage.rows.writtenBytes);
      this.#intakeAtMs = this.#clock.steadyMs() + RETRY_MS;
      this.#intakeBytes = Math.max(INTAKE_MIN_BYTES, this.#intakeBytes / 8);
      return;
    }
    if (isDiskFull && this.#turn.mayMove) {
      this.#turn.moveAtMs = this.#clock.steadyMs() + MOVE_RETRY_MS;
      this.#intakeAtMs = this.#turn.moveAtMs;
      this.#isUrged = true;
      return;
    }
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
