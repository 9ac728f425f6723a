import { once } from 'node:events';
import { statSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { fromPlainError, type PlainError, SpillwayError } from '../base/errors.js';
import { TIMER_MAX_MS } from '../base/options.js';
import { dataPath } from '../folder/folder.js';
import { hasCrashed, spawnUnderLock } from '../platform/child-process.js';
import type { Tasks } from './tasks.js';

export type TaskAnswer = { result: unknown } | { failed: PlainError };

/** A task that outlasts a very slow disk is going round in circles, and is ended as if it had crashed. */
const TIME_BASE_MS = 60_000;
const TIME_BYTES_PER_MS = 1000;

export function dataBytes(folder: string): number {
  return statSync(dataPath(folder), { throwIfNoEntry: false })?.size ?? 0;
}

/** Runs a task in a child process, for all of whose life the folder stays locked; `undefined` if it crashed. */
export async function isolate<Name extends keyof Tasks>(
  name: Name,
  request: Parameters<Tasks[Name]>[0],
  lockFd: number | undefined,
): Promise<ReturnType<Tasks[Name]> | undefined> {
  // Each of Next.js's two file tracers follows one of these forms.
  const require = createRequire(import.meta.url);
  require.resolve('./child.js');
  const entry = fileURLToPath(new URL('./child.js', import.meta.url));
  const timeoutMs = Math.min(TIMER_MAX_MS, TIME_BASE_MS + Math.ceil(dataBytes(request.folder) / TIME_BYTES_PER_MS));
  const child = spawnUnderLock([entry, name, JSON.stringify(request)], lockFd, timeoutMs);
  let answer: TaskAnswer | undefined;
  child.on('message', (message: TaskAnswer) => {
    answer = message;
  });
  const [code, signal] = await once(child, 'close');
  if (answer && 'failed' in answer) throw fromPlainError(answer.failed);
  if (answer) return answer.result as ReturnType<Tasks[Name]>;
  if (child.killed || hasCrashed(child)) return undefined;
  const message = `The process that checks ${dataPath(request.folder)} ended early (${signal ?? code}). Try again.`;
  throw new SpillwayError('ERR_ENGINE', message);
}
