/** Starting our own programs as child processes, and what their endings mean. */
import { type ChildProcess, spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { constants } from 'node:os';
import { Worker } from 'node:worker_threads';
import { performance } from '../base/clock.js';
import { ignoringErrors, SpillwayError } from '../base/errors.js';
import { addressOfFunction, KERNEL, libc } from './libc.js';
import { isLinux, isWindows } from './system.js';

const CRASH_SIGNALS = new Set<unknown>(['SIGSEGV', 'SIGBUS', 'SIGABRT', 'SIGILL', 'SIGFPE', 'SIGTRAP']);
/** On Windows a crash shows in the exit code: one of two for `abort`, or any in the range of exceptions. */
const ABORT_CODES = new Set<unknown>([3, 134]);
const EXCEPTION_CODES_START = 0x80000000;
const ERROR_TIMEOUT = 1460;
const END_POLL_MS = 1;
const PARENT_POLL_MS = 50;
const WNOHANG = 1;
const PR_SET_PDEATHSIG = 1;
/** Under Yarn's Plug'n'Play, no package can be found without these. */
const YARN_LOADERS = /--(require|experimental-loader) ("[^"]*\.pnp\.[^"]*"|\S*\.pnp\.\S*)/g;

const posix = libc({ alarm: 'unsigned int alarm(unsigned int)', waitpid: 'int waitpid(int, uintptr_t, int)' });
const linux = libc({ prctl: 'int prctl(int, unsigned long)' });
const windows = libc(
  {
    createTimer: 'int CreateTimerQueueTimer(void *, intptr_t, void *, uintptr_t, uint32_t, uint32_t, uint32_t)',
    changeTimer: 'int ChangeTimerQueueTimer(intptr_t, uintptr_t, uint32_t, uint32_t)',
  },
  KERNEL,
);
let deadlineTimer: Buffer | undefined;

function nodePath(): string {
  // A single executable would start the application again, without end. Bun and Deno lack `node:sea`.
  if (process.getBuiltinModule('node:sea')?.isSea()) {
    const message = 'Spillway runs its engine with the `node` program, so it cannot be part of a single executable.';
    throw new SpillwayError('ERR_UNSUPPORTED_PLATFORM', message);
  }
  // An upgrade may have removed the program that is running. Node's permission model may forbid checking that.
  if (process.permission || existsSync(process.execPath)) return process.execPath;
  return isLinux ? '/proc/self/exe' : 'node';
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
    // Or glibc would keep freed memory apart for each of V8's threads.
    env: { ...environment(), MALLOC_ARENA_MAX: '1' },
  });
}

/**
 * The child is killed after `timeoutMs`, and must call `followParent`. It shares `lockFd`, so that the lock lasts
 * until it has ended even if we die first. Windows shares no lock, but ends the child as it frees ours.
 */
export function spawnUnderLock(args: readonly string[], lockFd: number | undefined, timeoutMs: number): ChildProcess {
  return spawn(nodePath(), [...args, String(process.pid)], {
    stdio: ['ignore', 'ignore', 'ignore', 'ipc', isWindows ? 'ignore' : (lockFd ?? 'ignore')],
    windowsHide: true, // An engine has no console, so its child would open a window.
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
  const parentPid = Number(process.argv.at(-1));
  // On Windows, libuv has put this process in a job that ends with the parent.
  if (isLinux) linux().prctl(PR_SET_PDEATHSIG, constants.signals.SIGKILL);
  else if (!isWindows) {
    const check = `process.ppid === ${parentPid} || process.kill(process.pid, 'SIGKILL')`;
    new Worker(`setInterval(() => ${check}, ${PARENT_POLL_MS})`, { eval: true }).unref();
  }
  if (process.ppid !== parentPid) process.exit();
}

/** A service manager sends these to every process of the service. */
export function ignoreStopSignals(): void {
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) process.on(signal, () => {});
}

/** Has the system end this process in `timeoutMs`, whatever it is doing then, unless this is called again before. */
export function renewDeadline(timeoutMs: number): void {
  if (!isWindows) posix().alarm(Math.ceil(timeoutMs / 1000));
  else if (deadlineTimer) windows().changeTimer(0, deadlineTimer.readBigUInt64LE(), timeoutMs, 0);
  else {
    // One of the system's threads makes the call, with the exit code as its argument.
    const exit = addressOfFunction('ExitProcess', 'kernel32.dll');
    const timer = Buffer.alloc(8);
    if (windows().createTimer(timer, 0, exit, ERROR_TIMEOUT, timeoutMs, 0, 0)) deadlineTimer = timer;
  }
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
  if (!isWindows && pid !== undefined && exitCode === null && signalCode === null) process.kill(pid, 'SIGCONT');
}

export function hasMissedDeadline(child: ChildProcess): boolean {
  return isWindows ? child.exitCode === ERROR_TIMEOUT : child.signalCode === 'SIGALRM';
}

/** Whether a fault in native code ended it, and not a person or the system. */
export function hasCrashed({ exitCode, signalCode }: ChildProcess): boolean {
  if (!isWindows) return CRASH_SIGNALS.has(signalCode);
  return ABORT_CODES.has(exitCode) || (exitCode ?? 0) >= EXCEPTION_CODES_START;
}

/** Whether there is such a process that this one may signal. */
export function isAlive(pid: number): boolean {
  return ignoringErrors(() => process.kill(pid, 0)) ?? false;
}

/** koffi aborts the process if a worker is terminated while it binds a C function, so bind all in the first `open`. */
export function prepareToReap(): void {
  posix();
}

/** Frees what is left of a child process that has ended. False if it is still running. */
export function reap(pid: number): boolean {
  return isWindows ? !isAlive(pid) : posix().waitpid(pid, 0, WNOHANG) !== 0;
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
