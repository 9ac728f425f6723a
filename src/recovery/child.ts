/** The entry point of the process that runs one task. */
import { installError } from '../base/errors.js';
import { followParent } from '../platform/child-process.js';
import { describeFault } from '../wal/faults.js';
import type { TaskAnswer } from './isolate.js';
import type { Tasks } from './tasks.js';

process.title = 'spillway-recovery';
const name = process.argv[2] as keyof Tasks;
const request = JSON.parse(process.argv[3]);
let answer: TaskAnswer;
try {
  // A damaged file can keep LMDB looping for ever, and an orphan would hold the folder's lock meanwhile.
  followParent();
  const { tasks } = await import('./tasks.js').catch((error: unknown) => Promise.reject(installError('lmdb', error)));
  answer = { result: tasks[name](request) };
} catch (error) {
  answer = { failed: describeFault(request.folder, error) };
}
process.send?.(answer, () => process.exit());
