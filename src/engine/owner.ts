/** Runs an engine as its folder's owner: the lock, the socket, the pace of turns and the way out. */
import { closeSync, ftruncateSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { installError, SpillwayError } from '../base/errors.js';
import { dataPath, folderError, ownerLockPath, SOCKET_NAME } from '../folder/folder.js';
import type { Call } from '../ipc/calls.js';
import { type CallHandler, Server } from '../ipc/server.js';
import type { ExitGate } from '../ownership/exit-gate.js';
import { FolderWatch, vanishedError } from '../ownership/folder-watch.js';
import { handOverChanges } from '../platform/file-owner.js';
import { isHeld, tryHold, tryLock } from '../platform/lock.js';
import type { OpenFile } from '../platform/open-file.js';
import { Admission, Control, controlPath } from '../ring/control.js';
import type { DataFile } from '../wal/data-file.js';
import type { Clock } from './context.js';
import type { Engine } from './engine.js';

/** Pushes cannot wake the engine without a system call, so it polls: often after activity, seldom when idle. */
const ACTIVE_POLL_MS = 2;
const IDLE_POLL_MS = 8;
const ACTIVE_FOR_MS = 50;
/** Unless someone wakes it, it rests this many times as long as its last turn took, to leave the processor to the application. */
const REST_FACTOR = 15;
const LOCK_RETRY_MS = 3;
const INSPECT_EVERY_MS = 100;
/** File times come from a coarser clock than ours. */
const FILE_CLOCK_SLACK_MS = 1000;
/** A dying process closes its socket and its lock in either order. */
const DEATH_RECHECK_MS = 5;

const clock: Clock = { wallMs: () => Date.now(), steadyMs: () => performance.now() };

/** Call inside the gate. Resolves when the engine has stopped, or at once if another has the folder. */
export async function own(folder: string, gate: ExitGate): Promise<void> {
  const loop = new Loop(gate);
  const server = new Server(folder, loop);
  const lockPath = ownerLockPath(folder);
  let lock: OpenFile | undefined;
  let folderFd: number | undefined;
  try {
    // A client that only checks the lock holds it shared, and briefly.
    for (lock = tryHold(lockPath); !lock; lock = tryHold(lockPath)) {
      if (gate.stopRequested || isHeld(lockPath)) return;
      await sleep(LOCK_RETRY_MS);
    }
    ftruncateSync(lock.fd); // Ends the election.
    // If someone has deleted the lock file, this keeps us out until the engine that holds the old one has noticed.
    folderFd = openSync(folder, 'r');
    while (!gate.stopRequested && !tryLock(folderFd, 'exclusive')) await sleep(LOCK_RETRY_MS);
    if (gate.stopRequested) return;
    await server.listen(folderFd);
    await serve(folder, lock.fd, gate, loop, server);
  } catch (error) {
    throw folderError(error, folder);
  } finally {
    server.close();
    if (folderFd !== undefined) closeSync(folderFd);
    lock?.close();
  }
}

async function serve(folder: string, lockFd: number, gate: ExitGate, loop: Loop, server: Server): Promise<void> {
  const sinceMs = Date.now() - FILE_CLOCK_SLACK_MS;
  const ownership = new FolderWatch().pin(ownerLockPath(folder)).pin(join(folder, SOCKET_NAME));
  const [{ Engine }, { openDataFile }] = await Promise.all([
    import('./engine.js'),
    import('../recovery/open.js'),
  ]).catch((error: unknown) => Promise.reject(installError('lmdb', error)));
  let dataFile: DataFile | undefined;
  let engine: Engine | undefined;
  let control: Control | undefined;
  try {
    dataFile = await openDataFile(folder, (detail) => server.broadcast({ event: 'error', detail }), lockFd, gate);
    engine = new Engine(folder, dataFile, clock, (event) => server.broadcast(event));
    control = new Control(folder);
    const contents = new FolderWatch().pin(folder).pin(controlPath(folder)).expect(dataPath(folder));
    let removed: string | undefined;
    await loop.run(engine, () => {
      handOverChanges(folder, sinceMs);
      const lost = contents.findMissing();
      if (lost) {
        control?.refuse(Admission.FAILING); // A thread that pushes without yielding would learn of it in no other way.
        throw vanishedError(lost);
      }
      // One look later, so that if the whole folder is being deleted, the check above sees it first.
      if (removed) throw new SpillwayError('ERR_ENGINE', `${removed} was removed, so the engine starts again.`);
      removed = ownership.findMissing();
    });
    engine.finish();
  } finally {
    control?.close();
    engine?.close();
    dataFile?.close();
    handOverChanges(folder, sinceMs);
  }
}

class Loop implements CallHandler {
  readonly #gate: ExitGate;
  /** Calls that arrived during recovery. */
  readonly #early = new Set<Call>();
  #engine: Engine | undefined;
  #timer: NodeJS.Timeout | undefined;
  #immediate: NodeJS.Immediate | undefined;
  #activeAtMs = 0;
  #inspectAtMs = 0;
  #inspect: () => void = () => {};
  #end: (error?: unknown) => void = () => {};

  constructor(gate: ExitGate) {
    this.#gate = gate;
  }

  /**
   * Starts and ends inside the gate, and is outside it between turns. If the gate is shut meanwhile, it never ends.
   * `inspect` runs now and then between turns, and ends the loop if it throws.
   */
  run(engine: Engine, inspect: () => void): Promise<void> {
    this.#engine = engine;
    this.#inspect = inspect;
    for (const call of this.#early) engine.submit(call);
    this.#early.clear();
    this.#gate.leave();
    this.wake();
    return new Promise((resolve, reject) => {
      this.#end = (error) => {
        this.#engine = undefined;
        if (error) reject(error);
        else resolve();
      };
    });
  }

  submit(call: Call, lazy: boolean): void {
    if (this.#engine) this.#engine.submit(call);
    else this.#early.add(call);
    if (!lazy) this.wake();
  }

  cancel(call: Call): void {
    this.#early.delete(call);
    this.#engine?.cancel(call);
  }

  wake(): void {
    if (this.#engine) this.#immediate ??= setImmediate(this.#turn);
  }

  disconnected(): void {
    this.#engine?.suspectDeath();
    setTimeout(() => this.#engine?.suspectDeath(), DEATH_RECHECK_MS).unref();
  }

  #restMs(wasActive: boolean, startMs: number): number {
    const nowMs = performance.now();
    if (wasActive) this.#activeAtMs = nowMs;
    if (nowMs - this.#activeAtMs >= ACTIVE_FOR_MS) return IDLE_POLL_MS;
    return Math.min(IDLE_POLL_MS, Math.max(ACTIVE_POLL_MS, Math.round((nowMs - startMs) * REST_FACTOR)));
  }

  readonly #turn = (): void => {
    clearTimeout(this.#timer);
    clearImmediate(this.#immediate);
    this.#immediate = undefined;
    if (!this.#engine || !this.#gate.enter()) return;
    try {
      if (performance.now() >= this.#inspectAtMs) {
        this.#inspectAtMs = performance.now() + INSPECT_EVERY_MS;
        this.#inspect();
      }
      if (this.#gate.stopRequested) {
        this.#end();
        return;
      }
      const startMs = performance.now();
      const pace = this.#engine.runTurn();
      if (pace === 'busy') this.wake();
      else this.#timer = setTimeout(this.#turn, this.#restMs(pace === 'active', startMs));
      this.#gate.leave();
    } catch (error) {
      this.#end(error);
    }
  };
}
