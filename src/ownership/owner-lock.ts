/** The engine's side of the election. */
import { setTimeout as sleep } from 'node:timers/promises';
import { performance } from '../base/clock.js';
import { ownerLockPath } from '../folder/folder.js';
import { resetLaunchCount } from '../platform/launch-counter.js';
import { isHeld, tryHold, tryHoldFolder } from '../platform/lock.js';
import { noteLockHolder } from '../platform/lock-holder.js';
import type { OpenFile } from '../platform/open-file.js';

const RETRY_MS = 3;

export interface OwnerLock {
  readonly fd: number;
  release(): void;
}

/** `undefined` if another still owns the folder after `waitMs`. The caller's process must end if this throws. */
export async function takeOwnerLock(folder: string, waitMs: number): Promise<OwnerLock | undefined> {
  const path = ownerLockPath(folder);
  const untilMs = performance.now() + waitMs;
  // A client that only checks the lock holds it shared, and briefly.
  const file = await retry(
    () => tryHold(path),
    () => performance.now() >= untilMs && isHeld(path),
  );
  if (!file) return undefined;
  resetLaunchCount(file.fd);
  noteLockHolder(path);
  // If someone has deleted the lock file, this keeps us out until the engine that holds the old one has noticed.
  const folderFile = await retry(() => tryHoldFolder(folder));
  return {
    fd: file.fd,
    release() {
      folderFile?.close();
      file.close();
    },
  };
}

async function retry(take: () => OpenFile | undefined, givesUp?: () => boolean): Promise<OpenFile | undefined> {
  for (; ; await sleep(RETRY_MS)) {
    const file = take();
    if (file || givesUp?.()) return file;
  }
}
