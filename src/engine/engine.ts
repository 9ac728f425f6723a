/**
 * The owner's loop. It knows no sockets, timers or user code.
 *
 * E1  A turn is one transaction: take in the lanes if that is due, apply outcomes, move what is due, answer calls.
 * E2  Nothing that a turn decides is seen outside before it commits: not a reply, an event or free space in a lane.
 * E3  A failed turn is handled as a crash. Memory is thrown away, and the next turn reads the store again.
 * E4  While the lanes cannot be stored, pushes are refused and turns go on without the lanes, so the backlog drains.
 * E5  Moving a message takes room for a second copy, so a full disk makes turns small. If a small one does not fit,
 *     turns go on without moves for a while.
 * E6  Any other exception is a bug of ours. If one call caused it, that call fails; otherwise the engine ends.
 */

import { messageOf, type PlainError, SpillwayError, toPlainError } from '../base/errors.js';
import type { Call, CallName, EngineEvent } from '../ipc/calls.js';
import { currentBoot } from '../platform/boot.js';
import { recoverRing, reportReboot } from '../recovery/replay.js';
import { Listening } from '../ring/bell.js';
import { Admission, type Control, type LimitChanges } from '../ring/control.js';
import type { Intake, IntakeResult } from '../ring/intake.js';
import { ReaderState } from '../ring/limit-table.js';
import type { DataFile } from '../wal/data-file.js';
import { isStorageFault } from '../wal/faults.js';
import type { Rows } from '../wal/rows.js';
import { storedCheckpoints } from '../wal/schema.js';
import { noteLargestStep } from '../wal/space.js';
import { type Clock, NOT_YET } from './context.js';
import { Lookout } from './direct/lookout.js';
import { auditFamilies } from './families/audit.js';
import { Agents } from './handoff/agents.js';
import { IntakeBudget } from './intake-budget.js';
import { IntakeSink } from './intake-sink.js';
import { internalError } from './internal-error.js';
import { checkInvariants } from './invariants.js';
import { Monitor } from './monitor.js';
import { Catalog, readStoreRow } from './queues/catalog.js';
import { Floods } from './queues/floods.js';
import { Waiters } from './results/waiters.js';
import { Scrubber } from './scrub/scrubber.js';
import { Service } from './service.js';
import { Turn } from './turn.js';
import { WaitingCalls } from './waiting-calls.js';

/** `busy`: more work is ready now. `active`: this turn moved messages. */
export type Pace = 'busy' | 'active' | 'idle';

type Outcome = Readonly<{ taken: IntakeResult | undefined; limits: LimitChanges; floods: Floods }>;

const BUSY_BYTES = 2 ** 20;
const MOVE_RETRY_MS = 1000;
const LIVENESS_CHECK_MS = 100;
/** An engine that is awake takes a turn for its upkeep this often, and less often while it is only awake to look. */
const UPKEEP_MS = 1000;
const UPKEEP_BESIDE_LOOKS_MS = 5000;
/** A reader that comes back for more does not make the lanes be stored: it may be able to take from them. */
const MAY_LEAVE_LANES = new Set<CallName>(['takeJobs', 'takeBatch', 'settle']);
const SIDE_SWEEP_MS = 10_000;

export class Engine {
  readonly #folder: string;
  readonly #dataFile: DataFile;
  readonly #clock: Clock;
  readonly #control: Control;
  readonly #intake: Intake;
  readonly #turn: Turn;
  readonly #monitor: Monitor;
  readonly #emit: (event: EngineEvent) => void;
  readonly #calls: WaitingCalls;
  readonly #lookout: Lookout;
  readonly #scrubber: Scrubber;
  readonly #budget = new IntakeBudget();
  readonly #agents = new Agents();
  #service: Service | undefined;
  #hasStarted = false;
  #isStopping = false;
  #isUrged = true;
  #isIntakeDue = true;
  #hasNewCalls = false;
  #lastTurnAtMs = 0;
  #storedBelowTicket = 0;
  #trouble: (PlainError & { admission: Admission }) | undefined;
  #livenessCheckAtMs = 0;
  #sideSweepAtMs = 0;
  #wakeAt = 0;

  constructor(folder: string, dataFile: DataFile, clock: Clock, emit: (event: EngineEvent) => void) {
    this.#folder = folder;
    this.#dataFile = dataFile;
    this.#clock = clock;
    this.#emit = emit;
    const report = (detail: PlainError): void => emit({ event: 'error', detail });
    const row = readStoreRow(dataFile.rows);
    reportReboot(folder, row, report);
    ({ control: this.#control, intake: this.#intake } = recoverRing(folder, row, report));
    this.#control.bell.announceEngine();
    this.#turn = new Turn(folder, dataFile, this.#intake, emit);
    this.#lookout = new Lookout(this.#intake, this.#control, clock);
    this.#scrubber = new Scrubber(folder, dataFile, this.#control, this.#intake, this.#turn);
    this.#monitor = new Monitor(this.#turn);
    this.#calls = new WaitingCalls(this.#turn, () => this.#turn.catalog?.changed.size ?? 0);
  }

  submit(call: Call): void {
    if (call.name === 'join') this.#agents.join(call);
    else if (call.name === 'scrub') this.#scrubber.add(call);
    else this.#calls.add(call, this.#control.nextTicket());
    this.#isUrged = true;
    this.#hasNewCalls = true;
    this.#isIntakeDue ||= !MAY_LEAVE_LANES.has(call.name);
  }

  cancel(call: Call): void {
    if (call.name === 'join') this.#agents.cancel(call);
    this.#isUrged ||= call.name === 'join';
    this.#calls.delete(call);
    this.#scrubber.delete(call);
  }

  /** Someone may have died: look at the locks in the next turn. */
  suspectDeath(): void {
    this.#livenessCheckAtMs = 0;
    this.#isUrged = true;
  }

  /** The next turn is to store the lanes, whatever they hold. */
  urgeIntake(): void {
    this.#isIntakeDue = true;
  }

  hasUnread(): boolean {
    return this.#intake.hasUnread();
  }

  /** Whether a push has come since the last look. */
  hasUnseen(): boolean {
    return !this.#trouble && this.#lookout.hasUnseen;
  }

  /** Whether pushes that cannot wait for the next look are to wake it. */
  listen(isListening: boolean): void {
    const { isLooking } = this.#lookout;
    this.#control.bell.listen(!isListening ? Listening.NONE : isLooking ? Listening.AWAITED : Listening.ALL);
  }

  /** How long nothing will need a look or a turn, unless a push or a call does. 0 if it cannot know, and has to poll. */
  maySleepMs(): number {
    const isWatching =
      this.#isUrged || this.#isIntakeDue || this.#trouble || this.#calls.isAnyReady || this.#watchesBoard();
    if (isWatching || !this.#turn.mayWrite || !this.#intake.canAllRing()) return 0;
    const steadyAtMs = Math.min(this.#lookout.nextLookAtMs, this.#collectAtMs());
    return Math.max(1, Math.ceil(Math.min(this.#wakeAt - this.#clock.wallMs(), steadyAtMs - this.#clock.steadyMs())));
  }

  /** No reply that it has given is still being written. */
  repliesHaveGone(): void {
    this.#dataFile.rows.buffers.recycle();
  }

  /** Looks at the lanes, and takes a turn if anything needs one. `undefined` if nothing does. */
  step(): Pace | undefined {
    const nowMs = this.#clock.steadyMs();
    const service = this.#service;
    this.#isIntakeDue ||=
      !service || this.#lookout.look(service, nowMs) || (this.#hasNewCalls && this.#lookout.hasUntapped);
    const upkeepMs = this.#lookout.isLooking ? UPKEEP_BESIDE_LOOKS_MS : UPKEEP_MS;
    const isTime =
      nowMs >= Math.min(this.#lastTurnAtMs + upkeepMs, this.#collectAtMs()) || this.#clock.wallMs() >= this.#wakeAt;
    const takesIn = this.#isIntakeDue && this.#budget.allows(nowMs, this.#hasRoom);
    const isWatching =
      this.#watchesBoard() || (this.#calls.isAnyReady && (!service?.jobs.isEmpty || nowMs >= this.#livenessCheckAtMs));
    return takesIn || isTime || this.#isUrged || isWatching ? this.#takeTurn() : undefined;
  }

  /** A turn that takes in the lanes, whatever they hold. */
  runTurn(): Pace {
    this.#isIntakeDue = true;
    return this.#takeTurn();
  }

  #takeTurn(): Pace {
    const turn = this.#turn;
    turn.begin(this.#clock);
    this.#lastTurnAtMs = turn.steadyMs;
    const checksLiveness = turn.steadyMs >= this.#livenessCheckAtMs;
    if (checksLiveness) {
      this.#livenessCheckAtMs = turn.steadyMs + LIVENESS_CHECK_MS;
      turn.forgetLiveness();
    }
    this.#isUrged = false;
    this.#hasNewCalls = false;
    if (checksLiveness) this.#service?.taps.collectDead();
    this.#isIntakeDue ||= this.#scrubber.awaitsLanes || (this.#service?.taps.isGateClosed ?? true);
    const isStill = !this.#isStopping && !!this.#service?.leaving.isStill;
    const takesIn = !isStill && this.#isIntakeDue && this.#budget.allows(turn.steadyMs, this.#hasRoom);
    turn.areLanesStuck = !!this.#trouble && !takesIn;
    turn.room = this.#dataFile.room(turn.steadyMs);

    let outcome: Outcome | undefined;
    try {
      this.#dataFile.transact(() => {
        outcome = isStill ? this.#standStill(this.#service as Service) : this.#work(takesIn, checksLiveness);
        const { messageCount } = turn.catalog as Catalog;
        return {
          messageCount,
          hasAdded: !!outcome.taken?.sizeBytes || outcome.floods.hasAdded,
          hasMoved: turn.hasMoved,
        };
      });
    } catch (error) {
      this.#recover(error, takesIn);
      return takesIn ? 'busy' : 'idle';
    }
    const { leaving } = this.#service as Service;
    const pace = this.#afterCommit(this.#service as Service, outcome as Outcome);
    if (leaving.replacement) return this.#replaceStore(leaving.replacement);
    if (isStill) return pace;
    const isCompacting = !this.#isStopping && this.#dataFile.maintain(turn.steadyMs);
    if (!this.#scrubber.step() && !isCompacting) return pace;
    this.#isUrged = true;
    return 'busy';
  }

  /** Stores what the lanes hold now, and notes that the engine stopped in good order. */
  finish(): void {
    const belowTicket = this.#control.nextTicket();
    this.#calls.clear();
    this.#scrubber.abandon();
    this.#isStopping = true;
    do {
      this.#livenessCheckAtMs = 0;
      this.runTurn();
    } while (this.#storedBelowTicket < belowTicket && !this.#trouble);
    if (!this.#trouble) this.#scrubber.scrubIfEmpty(() => this.runTurn());
    this.#intake.holdRoom(() => 0);
    this.#control.gate.setOpen(false);
    this.#dataFile.finish();
  }

  close(): void {
    this.#intake.close();
    this.#control.close();
  }

  /** E4 */
  readonly #hasRoom = (sizeBytes: number): boolean =>
    this.#trouble?.admission !== Admission.DISK_FULL || this.#dataFile.hasRoom(sizeBytes);

  /**
   * Whether a job's end or start must be seen within milliseconds: a caller waits for it, an offer may have to go back, or
   * pushes may need its room.
   */
  #watchesBoard(): boolean {
    if (!this.#service || this.#service.jobs.isEmpty) return false;
    const { jobs, taps } = this.#service;
    if (this.#calls.isAnyAwaitingEnd || jobs.cancelled.count > 0) return true;
    for (const consumer of jobs.busy) if (jobs.hasOffers(consumer) || !taps.hasSpareRoom(consumer.queue)) return true;
    return false;
  }

  /** When finished jobs are taken off the board, unless a turn for the lanes comes first, as it mostly does. */
  #collectAtMs(): number {
    return this.#service?.jobs.isEmpty === false ? this.#lastTurnAtMs + 2 * this.#lookout.periodMs : Infinity;
  }

  /** E1 */
  #work(takesIn: boolean, checksLiveness: boolean): Outcome {
    const service = this.#service ?? this.#load();
    const { catalog } = service;
    if (!this.#hasStarted) {
      catalog.row.boot = currentBoot();
      catalog.row.lanes = [];
      catalog.recordCheckpoints(this.#intake.checkpoints(), this.#control.nextTicket());
    }
    const turn = this.#turn;
    if (catalog.families.needsAudit) auditFamilies(turn.rows, catalog);
    const floods = new Floods(turn, catalog, takesIn);
    const taken = takesIn ? this.#takeIn(service, floods) : undefined;
    // After the intake, or what has piled up in the lanes would pass for a rate.
    if (taken || this.#trouble || !this.hasUnread()) this.#monitor.sample(catalog);
    service.collect(checksLiveness);
    if (checksLiveness) service.batches.collect();
    if (turn.mayWrite) service.timers.advance();
    this.#scrubber.work(service, floods, taken?.belowTicket, this.#trouble);
    for (const request of this.#calls.newLimits()) service.configure(request);
    service.overflow.apply();
    service.takeBack.overtaken();
    this.#answerCalls(service, taken, floods);
    service.taps.review();
    service.housekeeping.repack((queue, from, to) => service.jobs.relocate(queue, from, to));
    service.quotas.settle();
    catalog.flushQueues();
    service.housekeeping.tidy(this.#isStopping);
    service.timers.update();
    this.#monitor.checkPressure(catalog);
    if (this.#isStopping && !this.#trouble) catalog.row.boot = null;
    for (const { row } of catalog.changed) noteLargestStep(catalog.row, row, this.#dataFile.rows.largestRowBytes);
    this.#dataFile.limit(catalog.row);
    const limits = service.quotas.changes();
    checkInvariants(service);
    catalog.finishTurn();
    return { taken, limits, floods };
  }

  /** A turn of a store that is being handed over. */
  #standStill(service: Service): Outcome {
    const { catalog } = service;
    const floods = new Floods(this.#turn, catalog, false, true);
    this.#answerCalls(service, undefined, floods);
    catalog.flushQueues();
    const limits = service.quotas.changes();
    catalog.finishTurn();
    return { taken: undefined, limits, floods };
  }

  #replaceStore(write: (target: Rows) => void): Pace {
    this.#forget();
    this.#isUrged = true;
    try {
      this.#dataFile.copier.replaceWithEmpty(write);
      this.#turn.writeAtMs = 0;
      this.#trouble = undefined;
    } catch (error) {
      // Only a fresh start finds out which file is there.
      throw new SpillwayError(
        'ERR_ENGINE',
        `The store could not be emptied, so the engine restarts: ${messageOf(error)}`,
      );
    }
    return 'busy';
  }

  /** The next turn reads the store again. */
  #forget(): void {
    this.#service = undefined;
    this.#control.gate.setOpen(false);
    this.#isIntakeDue = true;
    this.#turn.abandon();
    this.#calls.wakeAll();
  }

  #load(): Service {
    const catalog = new Catalog(this.#turn, new Waiters());
    this.#turn.catalog = catalog;
    this.#turn.measure();
    // A commit that reported failure may have happened all the same, and its records must not be taken twice.
    const checkpoints = storedCheckpoints(catalog.row);
    for (const [lane, { position }] of this.#intake.checkpoints())
      if ((checkpoints.get(lane)?.position ?? 0) <= position) checkpoints.delete(lane);
    this.#intake.release({ checkpoints });
    this.#intake.wipe();
    this.#service = new Service(this.#turn, catalog, this.#control, this.#monitor, this.#agents);
    // A reader with no job out has left no other trace, and may take a moment to find this engine.
    for (const key of this.#control.limits.findQueues(({ reader }) => reader === ReaderState.DRAINING)) {
      catalog.byKey(key).usage.readerAnnouncedAtMs = this.#turn.steadyMs;
    }
    return this.#service;
  }

  #takeIn({ catalog, taps, jobs }: Service, floods: Floods): IntakeResult {
    const sink = new IntakeSink(this.#folder, this.#turn, catalog, floods);
    const takingsSink = taps.beforeIntake(sink);
    const taken = this.#intake.read(takingsSink ?? sink, Math.min(this.#budget.bytes, this.#turn.turnBytes));
    sink.flush();
    takingsSink?.adopt(jobs);
    taps.afterIntake(taken.belowTicket);
    this.#isIntakeDue = taken.isCutShort || taken.sizeBytes >= BUSY_BYTES;
    if (taken.checkpoints.size > 0) catalog.recordCheckpoints(taken.checkpoints, taken.belowTicket);
    return taken;
  }

  #answerCalls(service: Service, taken: IntakeResult | undefined, floods: Floods): void {
    // A push takes its ticket before it is published, so an unread one may have a ticket that an earlier turn passed.
    const storedBelowTicket = taken?.belowTicket ?? (this.hasUnread() ? 0 : this.#storedBelowTicket);
    this.#calls.answer(storedBelowTicket, floods, this.#trouble, (call, isBehind) => {
      const storedBelow = Math.min(storedBelowTicket, floods.firstTicket(call));
      const answer = service.answer(call, { storedBelow, isBehind, floods, next: () => this.#control.nextTicket() });
      this.#isIntakeDue ||= answer === NOT_YET && !MAY_LEAVE_LANES.has(call.name);
      return answer;
    });
    this.#isIntakeDue ||= this.#calls.isAnyBehind || service.catalog.flooded.size > 0;
  }

  /** E2 */
  #afterCommit(service: Service, { taken, limits, floods }: Outcome): Pace {
    const turn = this.#turn;
    this.#hasStarted = true;
    if (taken) {
      this.#storedBelowTicket = taken.belowTicket;
      this.#budget.succeeded();
      this.#lookout.restart(turn.steadyMs, taken.sizeBytes > 0);
      if (!taken.isCutShort) this.#trouble = undefined;
    }
    this.#control.publishLimits(limits, this.#trouble?.admission ?? Admission.OPEN, () => {
      this.#intake.holdRoom(floods.heldBytesOf);
      if (taken) this.#intake.release(taken);
    });
    if (taken) this.#intake.wipe();
    const movedAny = turn.commit() || !!taken?.sizeBytes;
    service.taps.afterCommit();
    this.#isIntakeDue ||= service.taps.isGateClosed;
    if (taken) this.#intake.removeSideFiles(taken.sideFiles);
    if (turn.steadyMs >= this.#sideSweepAtMs) {
      this.#sideSweepAtMs = turn.steadyMs + SIDE_SWEEP_MS;
      this.#intake.removeSideFiles();
    }
    if (service.leaving.isStill) {
      this.#wakeAt = Infinity;
      this.#isUrged = turn.isHurried;
      return turn.isHurried ? 'busy' : 'active';
    }
    this.#wakeAt = turn.mayWrite ? service.timers.wakeAt : Infinity;
    const hasNewOverhead = this.#dataFile.rows.writeCount > 0 && turn.measure();
    const isDue = this.#calls.isDue || floods.isDue || service.isDue;
    const hasMore = turn.isHurried || hasNewOverhead || isDue || (turn.mayWrite && !turn.mayMove);
    if (hasMore || taken?.isCutShort || this.#wakeAt <= turn.nowMs || (taken?.sizeBytes ?? 0) >= BUSY_BYTES) {
      this.#isUrged = true;
      return 'busy';
    }
    // A turn's later calls can free what an earlier one waits for, and so can time under a rate limit.
    this.#isUrged = movedAny || this.#calls.hasWoken || this.#calls.isAnyoneThrottled;
    return movedAny ? 'active' : 'idle';
  }

  /** E3, E4, E5, E6 */
  #recover(error: unknown, tookIn: boolean): void {
    this.#forget();
    const culprit = this.#calls.current;
    this.#calls.current = undefined;
    if (!isStorageFault(error)) {
      if (!culprit) throw internalError(error);
      this.#calls.fail(culprit, toPlainError(internalError(error), 'ERR_INTERNAL'));
      this.#isUrged = true;
      return;
    }
    const trouble = this.#dataFile.afterFailure(error);
    this.#scrubber.fail(trouble);
    const isDiskFull = trouble.code === 'ERR_DISK_FULL';
    if (trouble.code !== this.#trouble?.code) this.#emit({ event: 'error', detail: trouble });
    this.#trouble = { ...trouble, admission: isDiskFull ? Admission.DISK_FULL : Admission.FAILING };
    this.#control.setAdmission(this.#trouble.admission);
    this.#wakeAt = Infinity;
    this.#isUrged = tookIn;
    if (tookIn) {
      this.#budget.failed(this.#clock.steadyMs(), this.#dataFile.rows.writtenBytes);
      return;
    }
    if (isDiskFull && this.#dataFile.mayFitNow) {
      this.#isUrged = true;
      return;
    }
    if (isDiskFull && this.#turn.mayWrite) {
      this.#turn.writeAtMs = this.#clock.steadyMs() + MOVE_RETRY_MS;
      this.#budget.pauseUntil(this.#turn.writeAtMs);
      this.#isUrged = true;
      return;
    }
    this.#calls.failImpatient(trouble);
  }
}
