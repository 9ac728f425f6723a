/** Runs an engine as its folder's owner: the lock, the socket, the pace of turns and the way out. */
import { closeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { ownerLockPath } from '../protocol/folder.js';
import type { Gate } from '../protocol/gate.js';
import { tryHold } from '../ring/mapped-file.js';
import { installError } from '../ring/system.js';
import type { Clock } from './context.js';
import type { Call, Engine } from './engine.js';
import { Server, type Switchboard } from './server.js';

/** Pushes cannot wake the engine without a system call, so it polls: often after activity, seldom when idle. */
const ACTIVE_POLL_MS = 2;
const IDLE_POLL_MS = 8;
const ACTIVE_FOR_MS = 50;
/** A client that only checks the lock holds it for microseconds. */
const LOCK_TRIES = 4;
const LOCK_RETRY_MS = 3;
/** A dying process closes its socket and its lock in either order. */
const DEATH_RECHECK_MS = 5;

const clock: Clock = { wallMs: () => Date.now(), steadyMs: () => performance.now() };

/** Call inside the gate. Resolves when the engine has stopped, or at once if another has the folder. */
export async function own(folder: string, gate: Gate): Promise<void> {
  const lockFd = await takeLock(folder);
  if (lockFd === undefined) return;
  const loop = new Loop(gate);
  const server = new Server(loop);
  try {
    await server.listen(folder);
    const [{ Engine }, { Storage }] = await Promise.all([
      import('./engine.js'),
      import('../recovery/storage.js'),
    ]).catch((error: unknown) => Promise.reject(installError('lmdb', error)));
    const storage = await Storage.open(folder, (detail) => server.broadcast({ event: 'error', detail }));
    let engine: Engine | undefined;
    try {
      engine = new Engine(folder, storage, clock, (event) => server.broadcast(event));
      await loop.run(engine);
      engine.finish();
    } finally {
      engine?.close();
      await storage.close();
    }
  } finally {
    closeSync(lockFd);
    server.close();
  }
}

async function takeLock(folder: string): Promise<number | undefined> {
  for (let tries = LOCK_TRIES; ; tries--) {
    const lockFd = tryHold(ownerLockPath(folder));
    if (lockFd !== undefined || tries === 1) return lockFd;
    await sleep(LOCK_RETRY_MS);
  }
}

class Loop implements Switchboard {
  readonly #gate: Gate;
  /** Calls that arrived during recovery. */
  readonly #early = new Set<Call>();
  #engine: Engine | undefined;
  #timer: NodeJS.Timeout | undefined;
  #immediate: NodeJS.Immediate | undefined;
  #activeAtMs = 0;
  #end: (error?: unknown) => void = () => {};

  constructor(gate: Gate) {
    this.#gate = gate;
  }

  /** Starts and ends inside the gate, and is outside it between turns. If the gate is shut meanwhile, it never ends. */
  run(engine: Engine): Promise<void> {
    this.#engine = engine;
    for (const call of this.#early) engine.submit(call);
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

  readonly #turn = (): void => {
    clearTimeout(this.#timer);
    clearImmediate(this.#immediate);
    this.#immediate = undefined;
    if (!this.#engine || !this.#gate.enter()) return;
    try {
      if (this.#gate.stopRequested) {
        this.#end();
        return;
      }
      const pace = this.#engine.runTurn();
      if (pace !== 'idle') this.#activeAtMs = performance.now();
      const isActive = performance.now() - this.#activeAtMs < ACTIVE_FOR_MS;
      if (pace === 'busy') this.wake();
      else this.#timer = setTimeout(this.#turn, isActive ? ACTIVE_POLL_MS : IDLE_POLL_MS);
      this.#gate.leave();
    } catch (error) {
      this.#end(error);
    }
  };
}
