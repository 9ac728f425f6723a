/**
 * How a thread tells, without asking, that an engine is at work. After each turn the engine writes to the ring file the
 * system's steady time and how long it means to sleep, both in milliseconds.
 *
 * Those words outlive their engine, a reboot and a copy of the folder. So from its first turn on, an engine also holds
 * the ring file's lock: while that is held, the words are a living engine's, and it has recovered the ring.
 */

import { systemNanoseconds } from '../base/clock.js';
import { ignoringErrors } from '../base/errors.js';
import { isHeld, tryHold } from '../platform/lock.js';
import type { OpenFile } from '../platform/open-file.js';
import { type Control, controlPath, HeartbeatWord } from '../ring/control.js';

const { BEAT, PID, PROTOCOL, SLEEP } = HeartbeatWord;

function steadyMs(): number {
  return Number(systemNanoseconds() / 1_000_000n);
}

/** Whether a living engine has recovered the ring. It may be frozen. */
export function isServed(folder: string): boolean {
  // Opening it for writing would wait for a hung disk.
  return ignoringErrors(() => isHeld(controlPath(folder), 'read')) ?? false;
}

/** Counts the next engine's lateness from now. The caller holds the owner's lock, so that no engine is writing. */
export function restartHeartbeat(control: Control): void {
  Atomics.store(control.heartbeat, BEAT, steadyMs() | 0);
}

export class HeartbeatWriter {
  readonly #path: string;
  readonly #words: Int32Array;
  #lock: OpenFile | undefined;

  constructor(folder: string, control: Control, protocol: number) {
    this.#path = controlPath(folder);
    this.#words = control.heartbeat;
    this.#words[PID] = process.pid;
    this.#words[PROTOCOL] = protocol;
  }

  /** Call it only once the first turn has ended. The next turn is due in `sleepMs`. */
  beat(sleepMs: number): void {
    Atomics.store(this.#words, BEAT, steadyMs() | 0);
    Atomics.store(this.#words, SLEEP, sleepMs);
    // `isServed` holds the lock for a moment, so this may take several beats.
    this.#lock ??= tryHold(this.#path, 'read');
  }

  close(): void {
    this.#lock?.close();
  }
}

export class HeartbeatReader {
  readonly #words: Int32Array;
  #beat: number | undefined;
  #beatAtMs = 0;
  #readAtMs = -Infinity;

  constructor(control: Control) {
    this.#words = control.heartbeat;
  }

  get pid(): number {
    return Atomics.load(this.#words, PID);
  }

  get protocol(): number {
    return Atomics.load(this.#words, PROTOCOL);
  }

  /** How long the engine's next turn is overdue. */
  lateMs(): number {
    // Read the sleep before the beat. An old beat with a new, shorter sleep would look like a stall.
    const sleepMs = Atomics.load(this.#words, SLEEP);
    return Math.max(0, this.ageMs() - sleepMs);
  }

  /** The time since an engine last finished a turn. */
  ageMs(): number {
    const beat = Atomics.load(this.#words, BEAT);
    const nowMs = steadyMs();
    // Another container's clock may differ from ours, so a new beat counts as no older than our last reading.
    if (beat !== this.#beat) this.#beatAtMs = Math.max(this.#readAtMs, nowMs - Math.max(0, (nowMs - beat) | 0));
    this.#beat = beat;
    this.#readAtMs = nowMs;
    return nowMs - this.#beatAtMs;
  }
}
