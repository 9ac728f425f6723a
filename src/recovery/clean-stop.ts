/**
 * Lets a thread push before any engine has started, if the last one left nothing to recover. That engine notes a
 * fingerprint of everything that a start would check. It covers the machine's boot and the program that ran it, so a
 * reboot, an upgrade, a copy, a later push or any change to the files means waiting for an engine.
 */
import { createHash } from 'node:crypto';
import { createRequire } from 'node:module';
import { FORMAT_VERSION } from '../base/format.js';
import { RELEASE } from '../base/release.js';
import { dataPath, ownerLockPath, readIdentity } from '../folder/folder.js';
import { currentBoot } from '../platform/boot.js';
import { fileStamp } from '../platform/file-identity.js';
import { currentUser } from '../platform/file-owner.js';
import { tryLock } from '../platform/lock.js';
import { OpenFile } from '../platform/open-file.js';
import { Admission, type Control, controlPath, statedControl } from '../ring/control.js';
import { isDrained, laneIndexes, lanePath, statedCapacity, statedCheckpoint } from '../ring/lane-file.js';
import { listSideFiles } from '../ring/side-file.js';
import { readSeal } from '../wal/seal.js';

/** `undefined` if there is something to recover, or no telling. */
function fingerprint(folder: string): number | undefined {
  try {
    const boot = currentBoot();
    const indexes = laneIndexes(folder);
    if (boot === null || !indexes.every((index) => isDrained(folder, index))) return undefined;
    // The time of a mapped file changes when the system pleases.
    const mapped = (path: string): object => ({ ...fileStamp(path), modifiedAtMs: 0 });
    const facts = [
      [boot, RELEASE, FORMAT_VERSION, process.execPath, createRequire(import.meta.url).resolve('lmdb'), currentUser()],
      [readIdentity(folder), fileStamp(dataPath(folder)), readSeal(folder), listSideFiles(folder)],
      [mapped(controlPath(folder)), statedControl(folder)?.counters],
      indexes.map((index) => [
        mapped(lanePath(folder, index)),
        statedCapacity(folder, index),
        statedCheckpoint(folder, index),
      ]),
    ];
    return createHash('sha256').update(JSON.stringify(facts)).digest().readUIntLE(0, 6);
  } catch {
    // An engine will say what is wrong.
    return undefined;
  }
}

/** With the folder's lock, once the data file is closed. */
export function noteCleanStop(folder: string, control: Control): void {
  if (control.admission === Admission.OPEN) control.noteFingerprint(fingerprint(folder) ?? Number.NaN);
}

/** Runs `work`, and keeps engines out meanwhile, if the folder has no owner and is as the last one left it. */
export function afterCleanStop<Result>(folder: string, work: () => Result): Result | undefined {
  const noted = statedControl(folder)?.fingerprint;
  if (!noted) return undefined;
  const lock = new OpenFile(ownerLockPath(folder), 'grow');
  try {
    return tryLock(lock, 'shared') && fingerprint(folder) === noted ? work() : undefined;
  } finally {
    lock.close();
  }
}
