/** Gives an engine a data file that it can trust: a new one, the one that is there, or a repaired copy of it. */
import { fromPlainError, type PlainError } from '../base/errors.js';
import { createDataFile, DataFile } from '../wal/data-file.js';
import { describeFault, isFromLmdb, meansDamage } from '../wal/faults.js';
import { Seal } from '../wal/seal.js';
import { holdsStore, type Occasion, refuseNewerFiles, repair } from './repair.js';
import { shutOutEarlierRelease } from './upgrade.js';

type Report = (trouble: PlainError) => void;

/** Only with the folder's lock, which `lockFd` holds. */
export async function openDataFile(
  folder: string,
  report: Report,
  lockFd?: number,
  occasion: Occasion = 'start',
): Promise<DataFile> {
  let seal: Seal | undefined;
  let dataFile: DataFile | undefined;
  let isFresh = true;
  try {
    refuseNewerFiles(folder);
    shutOutEarlierRelease(folder);
    let deathCount = 0;
    let expectedCount: number | undefined;
    if (holdsStore(folder)) {
      const repaired = await repair(folder, lockFd, occasion);
      if (repaired.problems.length > 0) report({ code: 'ERR_DAMAGED', message: repaired.problems.join(' ') });
      deathCount = repaired.deathCount;
      isFresh = repaired.rebuilt;
      if (!repaired.row) expectedCount = repaired.messageCount;
    } else createDataFile(folder);
    const opened = new Seal(folder, deathCount);
    seal = opened;
    dataFile = opened.guard(() => new DataFile(folder, opened));
    dataFile.start(expectedCount);
    return dataFile;
  } catch (error) {
    if (meansDamage(error)) seal?.noteDamage();
    (dataFile ?? seal)?.close();
    // The seal vouched for a damaged file. It now says damaged, so a second try repairs the file.
    if (!isFresh && meansDamage(error)) return openDataFile(folder, report, lockFd, occasion);
    throw isFromLmdb(error) ? fromPlainError(describeFault(folder, error)) : error;
  }
}
