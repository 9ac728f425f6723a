/** Calls about child processes. */
import { constants } from 'node:os';
import { libc } from './libc.js';

const WNOHANG = 1;
const PR_SET_PDEATHSIG = 1;

const calls = libc({ prctl: 'int prctl(int, unsigned long)', waitpid: 'int waitpid(int, uintptr_t, int)' });

/** Frees what is left of a child process that has ended. */
export function reap(pid: number): void {
  calls().waitpid(pid, 0, WNOHANG);
}

/** Has the kernel kill this process when the thread that started it ends, whatever this one is doing then. */
export function dieWithParent(): void {
  calls().prctl(PR_SET_PDEATHSIG, constants.signals.SIGKILL);
}
