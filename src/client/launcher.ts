/**
 * Starts engines. LMDB hangs a process whose thread is stopped inside it, so there are two ways: from the main thread,
 * a worker behind the exit gate; from a worker, which may be terminated at any moment, a child process.
 */
import { spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { isMainThread, Worker } from 'node:worker_threads';
import { type PlainError, toPlainError } from '../base/errors.js';
import { deferred } from '../base/waiting.js';
import type { LaunchReport } from '../protocol/calls.js';
import { Gate } from '../protocol/gate.js';
import { installError } from '../ring/system.js';

export interface LaunchedEngine {
  /** Resolves when the engine has gone, with the reason unless it stopped in good order or lost the election. */
  readonly ended: Promise<PlainError | undefined>;
  stop(): void;
}

const openGates = new Set<Gate>();

function shutGates(): void {
  for (const gate of openGates) gate.requestStop();
  for (const gate of openGates) gate.shut();
}

export function launchEngine(folder: string): LaunchedEngine {
  // The application's preloads and flags are not for the engine: a heap limit alone could stop it inside LMDB.
  const env = { ...process.env, NODE_OPTIONS: '' };
  return (isMainThread ? launchWorker : launchChild)(entryPath(), folder, env);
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
  const gate = new Gate();
  const ended = deferred<PlainError | undefined>();
  let failure: PlainError | undefined;
  const worker = new Worker(entry, {
    name: 'spillway-engine',
    workerData: { folder, gate: gate.buffer },
    execArgv: [],
    env,
  });
  if (openGates.add(gate).size === 1) process.on('exit', shutGates);
  worker.on('message', ({ failed }: LaunchReport) => {
    failure = failed;
  });
  worker.on('error', (error) => {
    failure = toPlainError(error, 'ERR_ENGINE');
  });
  worker.on('exit', (code) => {
    openGates.delete(gate);
    if (openGates.size === 0) process.off('exit', shutGates);
    ended.resolve(failure ?? unexpectedEnd(code));
  });
  worker.unref();
  return { ended: ended.promise, stop: () => gate.requestStop() };
}

function launchChild(entry: string, folder: string, env: NodeJS.ProcessEnv): LaunchedEngine {
  const ended = deferred<PlainError | undefined>();
  let failure: PlainError | undefined;
  // Its own session keeps Ctrl-C away even before it has set its handlers.
  const child = spawn(process.execPath, [entry, folder], {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    detached: true,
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
  return cause ? { code: 'ERR_ENGINE', message: `The engine ended unexpectedly (${cause}).` } : undefined;
}
