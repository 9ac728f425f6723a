import { createRequire } from 'node:module';
import { onTestFinished } from 'vitest';
import { isRunning, ownerPid, parentPid, stateOf } from './owner.js';
import { IS_WINDOWS } from './requirements.js';

const PROCESS_SUSPEND_RESUME = 0x800;

function callOnProcess(name, pid) {
  const koffi = createRequire(import.meta.url)('koffi');
  const kernel = koffi.load('kernel32.dll');
  const handle = kernel.func('intptr_t OpenProcess(uint32_t, int, uint32_t)')(PROCESS_SUSPEND_RESUME, 0, pid);
  const status = koffi.load('ntdll.dll').func(`int ${name}(intptr_t)`)(handle);
  kernel.func('int CloseHandle(intptr_t)')(handle);
  if (status !== 0) throw new Error(`${name} failed for process ${pid} with status ${status}.`);
}

export function suspend(pid) {
  if (IS_WINDOWS) return callOnProcess('NtSuspendProcess', pid);
  process.kill(pid, 'SIGSTOP');
  while (isRunning(pid) && stateOf(pid) !== 'T');
}

export function resume(pid) {
  if (IS_WINDOWS) callOnProcess('NtResumeProcess', pid);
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
