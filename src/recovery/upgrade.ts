/**
 * Takes a folder over from a release with an earlier format. Afterwards that release refuses it, and the rows can be
 * migrated at leisure.
 */
import { readIdentity, saltOf, writeIdentity } from '../folder/folder.js';
import { withoutEarlierRelease } from '../ownership/earlier-release.js';
import { Control, controlFormat, reserveControl } from '../ring/control.js';

/** Only with the folder's lock, and before anything else is changed. */
export function shutOutEarlierRelease(folder: string): void {
  withoutEarlierRelease(folder, () => {
    // On a full disk this fails first, and the earlier release can still open the store and drain it.
    reserveControl(folder);
    const id = readIdentity(folder);
    if (id === undefined) return;
    writeIdentity(folder, id);
    // For a thread that had read the identity already.
    if (controlFormat(folder) !== undefined) new Control(folder, saltOf(id)).close();
  });
}
