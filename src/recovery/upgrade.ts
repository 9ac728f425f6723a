/**
 * Takes a folder over from a release with an earlier format. Afterwards that release refuses it, and the rows can be
 * migrated at leisure.
 */
import { existsSync } from 'node:fs';
import { SpillwayError } from '../base/errors.js';
import { FORMAT_VERSION } from '../base/format.js';
import { identityFormat, readIdentity, saltOf, writeIdentity } from '../folder/folder.js';
import { tryHold } from '../platform/lock.js';
import type { OpenFile } from '../platform/open-file.js';
import { Control, controlFormat, reserveControl } from '../ring/control.js';
import { laneIndexes, lanePath, lanesPath } from '../ring/lane-file.js';

/** Only with the folder's lock, and before anything else is changed. */
export function shutOutEarlierRelease(folder: string): void {
  if ((identityFormat(folder) ?? controlFormat(folder) ?? FORMAT_VERSION) >= FORMAT_VERSION) return;
  const held: OpenFile[] = [];
  try {
    // Every thread that has the store open holds a lane, whether or not it owns the folder.
    for (const index of existsSync(lanesPath(folder)) ? laneIndexes(folder) : []) {
      const lock = tryHold(lanePath(folder, index));
      if (!lock) throw stillInUse(folder);
      held.push(lock);
    }
    // On a full disk this fails first, and the earlier release can still open the store and drain it.
    reserveControl(folder);
    const id = readIdentity(folder);
    if (id === undefined) return;
    writeIdentity(folder, id);
    // For a thread that had read the identity already.
    if (controlFormat(folder) !== undefined) new Control(folder, saltOf(id)).close();
  } finally {
    for (const lock of held) lock.close();
  }
}

function stillInUse(folder: string): SpillwayError {
  return new SpillwayError(
    'ERR_IN_USE',
    `An earlier release of Spillway has ${folder} open, and this one has to upgrade the store. Nothing was changed. ` +
      'Stop every process of the earlier release, then open it again.',
  );
}
