/**
 * Whether a release with an earlier format has a folder open. Each of its threads holds a lane, whether or not it owns
 * the folder, and also while it is frozen. No thread of this release takes a lane before the folder has its format.
 */
import { existsSync } from 'node:fs';
import { SpillwayError } from '../base/errors.js';
import { FORMAT_VERSION } from '../base/format.js';
import { identityFormat } from '../folder/folder.js';
import { tryLock } from '../platform/lock.js';
import { OpenFile } from '../platform/open-file.js';
import { controlFormat } from '../ring/control.js';
import { laneIndexes, lanePath, lanesPath } from '../ring/lane-file.js';

function hasEarlierFormat(folder: string): boolean {
  return (identityFormat(folder) ?? controlFormat(folder) ?? FORMAT_VERSION) < FORMAT_VERSION;
}

/**
 * Does nothing in a folder of this format. In an older one, throws if a lane is held, or else runs `work` with all
 * locked.
 */
export function withoutEarlierRelease(folder: string, work: () => void = () => {}): void {
  if (!hasEarlierFormat(folder)) return;
  const lanes: OpenFile[] = [];
  try {
    for (const index of existsSync(lanesPath(folder)) ? laneIndexes(folder) : []) {
      const lane = new OpenFile(lanePath(folder, index), 'read');
      lanes.push(lane);
      // Shared, so that threads of this release do not take each other for the earlier one.
      if (tryLock(lane, 'shared')) continue;
      if (hasEarlierFormat(folder)) throw stillInUse(folder);
      return;
    }
    work();
  } finally {
    for (const lane of lanes) lane.close();
  }
}

function stillInUse(folder: string): SpillwayError {
  return new SpillwayError(
    'ERR_IN_USE',
    `An earlier release of Spillway has ${folder} open, and this one has to upgrade the store. Nothing was changed. ` +
      'Stop every process of the earlier release, then open it again.',
  );
}
