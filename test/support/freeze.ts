import { createRequire } from 'node:module';
import { onTestFinished } from 'vitest';
import { isRunning, ownerPid, parentPid, stateOf } from './owner.js';
import { IS_WINDOWS } from './requirements.js';

const SNAPSHOT_OF_THREADS = 4;
const THREAD_SUSPEND_RESUME = 2;

/** Windows suspends only threads. */
function callOnThreads(name, pid) {
  const kernel = createRequire(import.meta.url)('koffi').load('kernel32.dll');
  const close = kernel.func('int CloseHandle(intptr_t)');
  const snapshot = kernel.func('intptr_t CreateToolhelp32Snapshot(uint32_t, uint32_t)')(SNAPSHOT_OF_THREADS, 0);
  const read = (which) => kernel.func(`int Thread32${which}(intptr_t, void *)`)(snapshot, entry);
  // A THREADENTRY32: its size, a count, the thread and its process.
  const entry = Uint32Array.of(28, 0, 0, 0, 0, 0, 0);
  for (let isFound = read('First'); isFound; isFound = read('Next')) {
    if (entry[3] !== pid) continue;
    const thread = kernel.func('intptr_t OpenThread(uint32_t, int, uint32_t)')(THREAD_SUSPEND_RESUME, 0, entry[2]);
    kernel.func(`int ${name}(intptr_t)`)(thread);
    close(thread);
  }
  close(snapshot);
}

export function suspend(pid) {
  if (IS_WINDOWS) return callOnThreads('SuspendThread', pid);
  process.kill(pid, 'SIGSTOP');
  while (isRunning(pid) && stateOf(pid) !== 'T');
}

export function resume(pid) {
  if (IS_WINDOWS) callOnThreads('ResumeThread', pid);
  else process.kill(pid, 'SIGCONT');
}

/** Stops a folder's engine and the process that started it, as pausing their container would. */
export function freezeOwner(folder) {
  const engine = ownerPid(folder);
  const pids = [parentPid(engine), engine].filter((pid) => pid !== process.pid);
  let isFrozen = true;
  const end = (action) => {
    for (const pid of pids) action(pid);
    isFrozen = false;
  };
  for (const pid of pids) suspend(pid);
  onTestFinished(() => void (isFrozen && end(resume)));
  return { engine, thaw: () => end(resume), kill: () => end((pid) => process.kill(pid, 'SIGKILL')) };
}
