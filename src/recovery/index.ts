/** Checking and repairing a store's folder by hand. Neither loads LMDB into the calling process, or creates a store. */
import { realpathSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { SpillwayError } from '../base/errors.js';
import {
  dataPath,
  folderError,
  identityPath,
  ownerLockPath,
  readIdentity,
  refuseOtherUser,
  saltOf,
  writeIdentity,
} from '../folder/folder.js';
import { unresponsiveError } from '../ipc/errors.js';
import { handOverChanges } from '../platform/file-owner.js';
import { tryHold } from '../platform/lock.js';
import { syncFile } from '../platform/sync.js';
import { newStoreRow, type StoreRow } from '../wal/schema.js';
import { check, holdsStore, refuseNewerFiles, repair } from './repair.js';
import { recoverRing } from './replay.js';
import type { SalvageReport, VerifyReport } from './reports.js';
import { shutOutEarlierRelease } from './upgrade.js';
import { verifyThroughOwner } from './verify-live.js';
import { emptyLostChain, verifyRing } from './verify-ring.js';

export type { SalvageReport, VerifyReport };

/** Between one owner and the next, the lock is held and nobody answers. */
const OWNER_TRIES = 100;
const OWNER_RETRY_MS = 50;

/** Reads every row, lane and side file, and changes no message. Works on a folder that is in use. */
export async function verify(path: string): Promise<VerifyReport> {
  const folder = storeIn(path);
  for (let tries = 0; tries < OWNER_TRIES; tries++) {
    const report = (await withLock(folder, verifyAtRest)) ?? (await verifyThroughOwner(folder));
    if (report) return report;
    await sleep(OWNER_RETRY_MS);
  }
  throw unresponsiveError(folder, OWNER_TRIES * OWNER_RETRY_MS);
}

/** Repairs what `verify` finds, keeping the damaged files under `damaged/`. Refuses a folder that is in use. */
export async function salvage(path: string): Promise<SalvageReport> {
  const folder = storeIn(path);
  const report = await withLock(folder, salvageAtRest);
  if (report) return report;
  throw new SpillwayError('ERR_IN_USE', `The store in ${folder} is in use. Stop every process that has it open first.`);
}

function storeIn(path: string): string {
  const folder = resolve(path);
  refuseOtherUser(folder);
  if (!statSync(folder, { throwIfNoEntry: false })?.isDirectory() || !holdsStore(folder)) {
    throw new SpillwayError('ERR_NO_STORE', `There is no store in ${JSON.stringify(path)}. Check the path.`);
  }
  refuseNewerFiles(folder);
  return realpathSync.native(folder);
}

/** `undefined` if another holds the lock. */
async function withLock<Report>(
  folder: string,
  work: (folder: string, lockFd: number) => Promise<Report>,
): Promise<Report | undefined> {
  const lock = tryHold(ownerLockPath(folder));
  if (!lock) return undefined;
  try {
    return await work(folder, lock.fd);
  } catch (error) {
    throw folderError(error, folder);
  } finally {
    handOverChanges(folder, 0);
    lock.close();
  }
}

function describeIdentityLoss(folder: string): string[] {
  return readIdentity(folder) === undefined ? [`${identityPath(folder)} is missing or damaged.`] : [];
}

async function verifyAtRest(folder: string, lockFd: number): Promise<VerifyReport> {
  const data = await check(folder, lockFd);
  const id = readIdentity(folder);
  const row = data.row ?? (id === undefined ? undefined : newStoreRow(id));
  const ring = row ? verifyRing(folder, row) : { messageCount: 0, problems: [] };
  const problems = [
    ...describeIdentityLoss(folder),
    ...data.problems.map((problem) => `${dataPath(folder)}: ${problem}`),
    ...ring.problems,
  ];
  const messageCount = data.messageCount + ring.messageCount;
  return { ok: problems.length === 0, live: false, rowCount: data.rowCount, messageCount, problems };
}

async function salvageAtRest(folder: string, lockFd: number): Promise<SalvageReport> {
  shutOutEarlierRelease(folder);
  const identityLoss = describeIdentityLoss(folder);
  const { rebuilt, messageCount, lostCount, ...repaired } = await repair(folder, lockFd, 'request');
  const row = repaired.row as StoreRow;
  if (identityLoss.length > 0) writeIdentity(folder, row.id);
  const { problems: ringProblems, lostChains } = verifyRing(folder, row);
  syncFile(dataPath(folder)); // Its engine may have died between a commit and its sync, and lanes are freed next.
  const { control, intake } = recoverRing(folder, row, () => {});
  intake.close();
  control.close();
  for (const chain of lostChains) emptyLostChain(folder, chain, saltOf(row.id));
  const problems = [...identityLoss, ...repaired.problems, ...ringProblems];
  return { ok: lostCount === 0 && ringProblems.length === 0, rebuilt, messageCount, lostCount, problems };
}
