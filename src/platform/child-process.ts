/** Starting our own programs as child processes, and what their endings mean. */
import { type ChildProcess, spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { constants } from 'node:os';
import { isSea } from 'node:sea';
import { performance } from '../base/clock.js';
import { SpillwayError } from '../base/errors.js';
import { libc } from './libc.js';

const CRASH_SIGNALS = new Set<unknown>(['SIGSEGV', 'SIGBUS', 'SIGABRT', 'SIGILL', 'SIGFPE', 'SIGTRAP']);
const END_POLL_MS = 1;
const WNOHANG = 1;
const PR_SET_PDEATHSIG = 1;
/** Under Yarn's Plug'n'Play, no package can be found without these. */
const YARN_LOADERS = /--(require|experimental-loader) ("[^"]*\.pnp\.[^"]*"|\S*\.pnp\.\S*)/g;

const calls = libc({
  alarm: 'unsigned int alarm(unsigned int)',
  prctl: 'int prctl(int, unsigned long)',
  waitpid: 'int waitpid(int, uintptr_t, int)',
});

function nodePath(): string {
  // It would start the application again, which would start another.
  if (isSea()) {
    const message = 'Spillway runs its engine with the `node` program, so it cannot be part of a single executable.';
    throw new SpillwayError('ERR_UNSUPPORTED_PLATFORM', message);
  }
  // An upgrade may have removed the program that is running.
  return existsSync(process.execPath) ? process.execPath : '/proc/self/exe';
}

/** The application's flags and preloads are not for a child. Reading its certificates would add 30 ms to the start. */
function environment(): NodeJS.ProcessEnv {
  const loaders = process.env.NODE_OPTIONS?.match(YARN_LOADERS)?.join(' ');
  return { ...process.env, NODE_OPTIONS: loaders, NODE_EXTRA_CA_CERTS: undefined, ELECTRON_RUN_AS_NODE: '1' };
}

/** The child has a session of its own, so neither Ctrl-C nor Ctrl-Z reaches it. */
export function spawnDetached(args: readonly string[]): ChildProcess {
  return spawn(nodePath(), args, {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
    detached: true,
    cwd: '/',
    env: environment(),
  });
}

/**
 * The child is killed after `timeoutMs`, and must call `followParent`. It shares `lockFd`, so that the lock lasts
 * until it has ended even if we die first.
 */
export function spawnUnderLock(args: readonly string[], lockFd: number | undefined, timeoutMs: number): ChildProcess {
  return spawn(nodePath(), [...args, String(process.pid)], {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc', lockFd ?? 'ignore'],
    env: environment(),
    timeout: timeoutMs,
    killSignal: 'SIGKILL',
  });
}

/** For the user's own code, so with the application's environment. Its output is piped, and messages may hold any value. */
export function spawnPiped(args: readonly string[]): ChildProcess {
  return spawn(nodePath(), args, { stdio: ['ignore', 'pipe', 'pipe', 'ipc'], serialization: 'advanced' });
}

/** In a child of `spawnUnderLock`: ends this process with its parent, whatever it is doing then. */
export function followParent(): void {
  calls().prctl(PR_SET_PDEATHSIG, constants.signals.SIGKILL);
  if (process.ppid !== Number(process.argv.at(-1))) process.exit();
}

/** A service manager sends these to every process of the service. */
export function ignoreStopSignals(): void {
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) process.on(signal, () => {});
}

/** Has the system end this process in `timeoutMs`, whatever it is doing then, unless this is called again before. */
export function renewDeadline(timeoutMs: number): void {
  calls().alarm(Math.ceil(timeoutMs / 1000));
}

export function killAtOnce(child: ChildProcess): void {
  child.kill('SIGKILL');
}

export function dieAtOnce(): void {
  process.kill(process.pid, 'SIGKILL');
}

/** A suspended process then goes on, or ends if its deadline has passed. Any other takes no notice. */
export function resume({ pid, exitCode, signalCode }: ChildProcess): void {
  // `child.kill` would mark it as killed.
  if (pid !== undefined && exitCode === null && signalCode === null) process.kill(pid, 'SIGCONT');
}

export function hasMissedDeadline(child: ChildProcess): boolean {
  return child.signalCode === 'SIGALRM';
}

/** Whether a fault in native code ended it, and not a person or the system. */
export function hasCrashed(child: ChildProcess): boolean {
  return CRASH_SIGNALS.has(child.signalCode);
}

/** Frees what is left of a child process that has ended. False if it is still running. */
export function reap(pid: number): boolean {
  return calls().waitpid(pid, 0, WNOHANG) !== 0;
}

/** For a thread that is exiting, as Node will not hear of this child again. False if it is still there at `untilMs`. */
export function blockUntilEnded({ pid }: ChildProcess, untilMs: number): boolean {
  const sleeper = new Int32Array(new SharedArrayBuffer(4));
  while (pid !== undefined && !reap(pid)) {
    if (performance.now() >= untilMs) return false;
    Atomics.wait(sleeper, 0, 0, END_POLL_MS);
  }
  return true;
}
