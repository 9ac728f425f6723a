/**
 * Decides when calls stop waiting for the folder's owner: when a living engine has taken no turn for `FROZEN_MS`, or no
 * engine has answered for `SILENT_MAX_MS`. An engine that is being replaced, or is still starting, is not frozen.
 *
 * Both times count only while this thread runs, so that a pause of the whole container is not blamed on the owner.
 */

import { performance } from '../base/clock.js';
import { HeartbeatReader, isServed } from '../ownership/heartbeat.js';
import type { Launcher } from '../ownership/launcher.js';
import { Control } from '../ring/control.js';
import { describeOwner } from './errors.js';
import { PROTOCOL_VERSION } from './handshake.js';
import { TICK_MS } from './ticker.js';

/** The most that one check adds to a stall, however long this thread itself was paused or blocked. */
const STEP_MAX_MS = 1000;
/** Longer than a takeover takes, also on a busy machine. */
const FROZEN_MS = 5000;
const SILENT_MAX_MS = 30_000;
const PING_AFTER_MS = 5000;
/** Once a turn is this late, `open` stops waiting. */
const LATE_MS = 1000;
const DESCRIPTION_LIFE_MS = 1000;

/**
 * Whether an engine of our protocol has recovered the ring, but is late with its next turn. `waitedMs` is how long
 * our call has waited.
 */
export function isOwnerLate(folder: string, waitedMs: number): boolean {
  if (!isServed(folder)) return false;
  const control = new Control(folder);
  try {
    const heartbeat = new HeartbeatReader(control);
    const lateMs = Math.max(heartbeat.lateMs(), Math.min(heartbeat.ageMs(), waitedMs));
    return heartbeat.protocol === PROTOCOL_VERSION && lateMs >= LATE_MS;
  } finally {
    control.close();
  }
}

export class Watchdog {
  readonly #folder: string;
  readonly #launcher: Launcher;
  #heartbeat: HeartbeatReader | undefined;
  #checkedAtMs = 0;
  #stalledMs = 0;
  #silentMs = 0;
  #owner = { description: '', untilMs: 0 };

  constructor(folder: string, launcher: Launcher) {
    this.#folder = folder;
    this.#launcher = launcher;
  }

  get isOwnerFrozen(): boolean {
    return this.#stalledMs >= FROZEN_MS;
  }

  /** How long the owner has not answered, or 0 while calls should go on waiting. */
  get unresponsiveMs(): number {
    if (this.isOwnerFrozen) return this.#stalledMs;
    return this.#silentMs > SILENT_MAX_MS ? this.#silentMs : 0;
  }

  get isInDoubt(): boolean {
    return (this.#heartbeat?.lateMs() ?? 0) > TICK_MS;
  }

  get isPingDue(): boolean {
    return this.#silentMs >= PING_AFTER_MS;
  }

  watch(control: Control): void {
    this.#heartbeat = new HeartbeatReader(control);
    this.#checkedAtMs = performance.now();
  }

  /** An engine has sent something. */
  noteActivity(): void {
    this.#silentMs = 0;
  }

  tick(expectsAnswer: boolean): void {
    this.#silentMs = expectsAnswer ? this.#silentMs + TICK_MS : 0;
    this.checkHeartbeat();
  }

  /** Synchronous, so that a thread that is blocked in `push` can still end its stalled engine. */
  checkHeartbeat(): void {
    if (!this.#heartbeat) return;
    const nowMs = performance.now();
    const elapsedMs = nowMs - this.#checkedAtMs;
    this.#checkedAtMs = nowMs;
    const lateMs = this.#heartbeat.lateMs();
    const isStalled = lateMs >= elapsedMs && isServed(this.#folder);
    if (!isStalled) this.#launcher.resumeIfUnserved(lateMs);
    this.#stalledMs = isStalled ? this.#stalledMs + Math.min(elapsedMs, STEP_MAX_MS) : 0;
    this.#launcher.endIfStalled(this.#heartbeat.pid, this.#stalledMs);
  }

  /** Why accepted pushes are not being stored, if they are not. */
  describeStall(): string | undefined {
    const lateMs = this.#heartbeat?.lateMs() ?? 0;
    if (lateMs < FROZEN_MS) return undefined;
    const since = `Nothing has been stored in ${this.#folder} for ${Math.round(lateMs / 1000)} s`;
    return `${since}: its engine${this.describeOwner()} has stalled or cannot start. Accepted messages are kept.`;
  }

  /** Cheap enough for every refused push. */
  describeOwner(): string {
    const nowMs = performance.now();
    if (nowMs >= this.#owner.untilMs)
      this.#owner = { description: describeOwner(this.#folder), untilMs: nowMs + DESCRIPTION_LIFE_MS };
    return this.#owner.description;
  }
}
