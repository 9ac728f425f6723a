/** Keeps the store out of a handler's threads, and of those that they start: ending one inside `open` aborts the process. */
import { getEnvironmentData, setEnvironmentData } from 'node:worker_threads';
import { SpillwayError } from '../../base/errors.js';

const KEY = 'spillway.isHandlerThread';

export function markHandlerThread(): void {
  setEnvironmentData(KEY, true);
}

export function refuseInHandlerThread(): void {
  if (!getEnvironmentData(KEY)) return;
  throw new SpillwayError(
    'ERR_HANDLER_MODULE',
    "A store cannot be opened in a handler's thread, which may be ended at any moment. Use job.push there, and keep " +
      "open out of all that the handler's module imports.",
  );
}
