/**
 * Starts engines. LMDB hangs a process whose thread is stopped inside it, so there are two ways: from the main thread,
 * a worker behind the exit gate; from a worker, which may be terminated at any moment, a child process.
 */
import { spawn } from 'node:child_process';
import { existsSync, realpathSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { isMainThread, Worker } from 'node:worker_threads';
import { installError, type PlainError, toPlainError } from '../base/errors.js';
import { deferred } from '../base/waiting.js';
import { ENGINE_TITLE, reapOrphanedEngines } from '../platform/orphans.js';
import { ExitGate } from './exit-gate.js';
import type { LaunchReport } from './launch-report.js';

interface LaunchedEngine {
  /** Resolves when the engine has gone, with the reason unless it stopped in good order or lost the election. */
  readonly ended: Promise<PlainError | undefined>;
  stop(): void;
}

const openGates = new Set<ExitGate>();
let launcherCount = 0;
let isExiting = false;

function shutGates(): void {
  isExiting = true;
  for (const gate of openGates) gate.requestStop();
  for (const gate of openGates) gate.shut();
}

/** One thread's engines for one folder. */
export class Launcher {
  readonly #folder: string;
  readonly #onFailure: (failure: PlainError) => void;
  readonly #engines = new Set<LaunchedEngine>();

  constructor(folder: string, onFailure: (failure: PlainError) => void) {
    this.#folder = folder;
    this.#onFailure = onFailure;
    // First in line: a listener that throws or calls `process.exit` is the last to run.
    if (launcherCount++ === 0) process.prependListener('exit', shutGates);
  }

  /** Those not yet known to have ended. */
  get engineCount(): number {
    return this.#engines.size;
  }

  launch(): void {
    // The application's preloads and flags are not for the engine: a heap limit alone could stop it inside LMDB.
    const env = { ...process.env, NODE_OPTIONS: '' };
    const engine = (canRunWorker() ? launchWorker : launchChild)(entryPath(), this.#folder, env);
    this.#engines.add(engine);
    engine.ended.then((failure) => {
      this.#engines.delete(engine);
      if (failure) this.#onFailure(failure);
    });
  }

  async close(): Promise<void> {
    for (const engine of this.#engines) engine.stop();
    await Promise.all([...this.#engines].map(({ ended }) => ended));
    if (--launcherCount === 0) process.off('exit', shutGates);
  }
}

function canRunWorker(): boolean {
  // An 'exit' listener that pushes a lot needs an engine when nobody is left to shut a gate.
  if (!isMainThread || isExiting) return false;
  // Node starts no worker once the working folder is deleted, as an old release's is.
  try {
    realpathSync.native('.');
    return true;
  } catch {
    return false;
  }
}

function entryPath(): string {
  try {
    const path = fileURLToPath(new URL('../engine/main.js', import.meta.url));
    if (existsSync(path)) return path;
    throw new Error(`${path} is missing`);
  } catch (error) {
    throw installError('its engine', error);
  }
}

function launchWorker(entry: string, folder: string, env: NodeJS.ProcessEnv): LaunchedEngine {
  const gate = new ExitGate();
  const ended = deferred<PlainError | undefined>();
  let failure: PlainError | undefined;
  const worker = new Worker(entry, {
    name: ENGINE_TITLE,
    workerData: { folder, gate: gate.buffer },
    execArgv: [],
    env,
  });
  openGates.add(gate);
  worker.on('message', ({ failed }: LaunchReport) => {
    failure = failed;
  });
  worker.on('error', (error) => {
    failure = toPlainError(error, 'ERR_ENGINE');
  });
  worker.on('exit', (code) => {
    openGates.delete(gate);
    ended.resolve(failure ?? unexpectedEnd(code));
  });
  worker.unref();
  return { ended: ended.promise, stop: () => gate.requestStop() };
}

function launchChild(entry: string, folder: string, env: NodeJS.ProcessEnv): LaunchedEngine {
  const ended = deferred<PlainError | undefined>();
  let failure: PlainError | undefined;
  reapOrphanedEngines();
  // Its own session keeps Ctrl-C away even before it has set its handlers.
  const child = spawn(process.execPath, [entry, folder], {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    detached: true,
    cwd: '/',
    env,
  });
  child.on('message', ({ failed }: LaunchReport) => {
    failure = failed;
  });
  child.on('error', (error) => ended.resolve(toPlainError(error, 'ERR_ENGINE')));
  child.on('exit', (code, signal) => setImmediate(() => ended.resolve(failure ?? unexpectedEnd(signal ?? code))));
  child.unref();
  child.channel?.unref();
  return { ended: ended.promise, stop: () => child.connected && child.disconnect() };
}

function unexpectedEnd(cause: number | string | null): PlainError | undefined {
  return cause
    ? { code: 'ERR_ENGINE', message: `The engine ended unexpectedly (${cause}). Accepted messages are kept.` }
    : undefined;
}
