import { SpillwayError } from '../base/errors.js';
import { RELEASE } from '../base/release.js';
import { ownerLockPath } from '../folder/folder.js';
import { findLockHolder } from '../platform/lock-holder.js';

export function closedError(): SpillwayError {
  return new SpillwayError('ERR_CLOSED', 'The store is closed. Open it again to use it.');
}

export function unknownCallError(name: string): SpillwayError {
  return new SpillwayError(
    'ERR_IN_USE',
    `The folder's owner runs Spillway ${RELEASE}, which does not know the call ${JSON.stringify(name)}. ` +
      'Use one release in all processes that have the folder open, and restart those that ran another.',
  );
}

/** Such as " (pid 12, started by pid 10)", or nothing if there is no owner that this process can see. */
export function describeOwner(folder: string): string {
  const holder = findLockHolder(ownerLockPath(folder));
  if (!holder) return '';
  return ` (pid ${holder.pid}${holder.parentPid > 0 ? `, started by pid ${holder.parentPid}` : ''})`;
}

export function unresponsiveError(folder: string, silentMs: number): SpillwayError {
  return new SpillwayError(
    'ERR_OWNER_UNRESPONSIVE',
    `The process that owns ${folder}${describeOwner(folder)} has not answered for ${Math.round(silentMs / 1000)} s. ` +
      'It may be stopped, or its disk stalled. Accepted messages are kept; try again, or end that process.',
  );
}

export function hasReaderError(queue: string): SpillwayError {
  return new SpillwayError(
    'ERR_IN_USE',
    `The queue ${JSON.stringify(queue)} cannot be removed while it has a consumer or a forwarder. Close them first.`,
  );
}
