/**
 * Decides how far a data file can be trusted, and replaces it if it is damaged. Nothing here loads LMDB.
 *
 *   the seal                                    what is done before the engine opens the file
 *   matches                                     nothing
 *   says that an engine died using the file     a check of bounded length
 *   is missing or broken; or says that one      a check of everything
 *     died reading, or two died in a row;
 *     or was made for another file
 *   says damaged; or three died in a row,       that, and a fresh copy whatever it finds
 *     and not plainly by kills
 *
 * Deaths known to be kills lead to no copy: they say nothing about the file, and a copy may take the folder past its bound.
 */
import { existsSync } from 'node:fs';
import { codeOf, SpillwayError } from '../base/errors.js';
import { dataPath, readIdentity } from '../folder/folder.js';
import { type FileStamp, fileStamp } from '../platform/file-identity.js';
import { syncAncestors, syncFolder } from '../platform/sync.js';
import { hasControl } from '../ring/control.js';
import { laneIndexes, lanesPath, statedCapacity } from '../ring/lane-file.js';
import { listSideFiles, refuseNewerSideFile, sidePath } from '../ring/side-file.js';
import type { StoreRow } from '../wal/schema.js';
import { readSeal, Seal, type SealState } from '../wal/seal.js';
import { installTempFile, removeTempFile } from '../wal/temp-file.js';
import { dataBytes, isolate } from './isolate.js';
import { keepOriginal } from './quarantine.js';
import type { Rebuilt } from './rebuild.js';
import type { Findings } from './tasks.js';

/** Short, because calls wait for this check after each takeover. */
const QUICK_CHECK_MS = 100;
const PROBLEMS_QUOTED = 3;

/** A `crash` is a start after one, or after a stall. On `request`, everything is read whatever the seal says. */
export type Occasion = 'start' | 'crash' | 'request';

export interface Repaired {
  /** Missing if the seal matched, so that the file was not read. */
  readonly row?: StoreRow | undefined;
  readonly rebuilt: boolean;
  /** Taken from the seal if there is no `row`. */
  readonly messageCount: number;
  readonly lostCount: number;
  readonly problems: string[];
  /** For the next seal. */
  readonly deathCount: number;
}

/** Whether there is a store, or what is left of one. */
export function holdsStore(folder: string): boolean {
  return readIdentity(folder) !== undefined || dataBytes(folder) > 0 || readSeal(folder) !== undefined;
}

/** Call it before anything is changed. Each of these readers throws for a newer format. */
export function refuseNewerFiles(folder: string): void {
  readIdentity(folder);
  readSeal(folder);
  hasControl(folder);
  if (existsSync(lanesPath(folder))) for (const index of laneIndexes(folder)) statedCapacity(folder, index);
  if (existsSync(sidePath(folder))) for (const name of listSideFiles(folder)) refuseNewerSideFile(folder, name);
}

/** Only with the folder's lock. Changes nothing. */
export async function check(folder: string, lockFd: number | undefined, budgetMs?: number): Promise<Findings> {
  const broken = (problem: string): Findings => ({
    rowCount: 0,
    messageCount: 0,
    hasSoundKeys: false,
    problems: [problem],
  });
  const file = dataStamp(folder);
  if (!file?.sizeBytes) return broken(file ? 'It is empty.' : 'It is missing.');
  const seal = readSeal(folder);
  const isSameFile = seal?.fileNumber === file.fileNumber;
  const isCut = isSameFile && file.sizeBytes < seal.sizeBytes;
  const request = { folder, budgetMs: isCut ? undefined : budgetMs, lastCommit: isSameFile ? seal.commit : 0 };
  const findings = (await isolate('check', request, lockFd)) ?? broken('LMDB crashes on it.');
  if (isCut) findings.problems.unshift(`It has been cut from ${seal.sizeBytes} to ${file.sizeBytes} bytes.`);
  return findings;
}

/** Only with the folder's lock. */
export async function repair(folder: string, lockFd: number | undefined, occasion: Occasion): Promise<Repaired> {
  const seal = readSeal(folder);
  const deathCount = seal?.deathCount ?? 0;
  const untouched = { rebuilt: false, messageCount: seal?.messageCount ?? 0, lostCount: 0, problems: [], deathCount };
  const wantsCopy = seal?.hasMetDamage || (deathCount >= 3 && occasion !== 'start');
  const isRoutine = seal && occasion !== 'request' && !wantsCopy && readIdentity(folder) !== undefined;
  const file = dataStamp(folder);
  if (isRoutine && deathCount === 0 && matches(seal, file)) return untouched;

  // The folder may be a fresh copy, or its last engine may have died between a rename and its sync.
  syncFolder(folder);
  syncAncestors(folder);
  const isQuick = isRoutine && deathCount === 1 && !seal.diedReading && seal.fileNumber === file?.fileNumber;
  const findings = await check(folder, lockFd, isQuick ? QUICK_CHECK_MS : undefined);
  const sound = { ...untouched, row: findings.row, messageCount: findings.messageCount };
  if (findings.problems.length === 0 && !wantsCopy) return sound;
  try {
    return await replace(folder, lockFd, findings, seal);
  } catch (error) {
    if (findings.problems.length === 0 && codeOf(error) === 'ERR_DISK_FULL') return sound;
    throw error;
  } finally {
    removeTempFile(folder);
  }
}

function dataStamp(folder: string): FileStamp | undefined {
  return existsSync(dataPath(folder)) ? fileStamp(dataPath(folder)) : undefined;
}

function matches(seal: SealState, file: FileStamp | undefined): boolean {
  return (
    seal.fileNumber === file?.fileNumber && seal.sizeBytes === file.sizeBytes && seal.modifiedAtMs === file.modifiedAtMs
  );
}

async function replace(
  folder: string,
  lockFd: number | undefined,
  findings: Findings,
  seal: SealState | undefined,
): Promise<Repaired> {
  const path = dataPath(folder);
  const needsProof = findings.looksForeign || (readIdentity(folder) === undefined && !seal);
  const copied = findings.hasSoundKeys ? await isolate('copy', { folder }, lockFd) : undefined;
  const rebuilt = copied ?? (await isolate('scan', { folder, needsProof }, lockFd));
  if (!rebuilt) throw new SpillwayError('ERR_DAMAGED', `${path} is damaged, and the process that salvages it crashed.`);

  const { row, messageCount } = rebuilt;
  const lostCount = Math.max(rebuilt.lostCount, copied || !seal ? 0 : seal.messageCount - messageCount);
  const problems: string[] = [];
  if (findings.problems.length > 0 || !copied) {
    problems.push(`${path} was damaged.`, ...findings.problems.slice(0, PROBLEMS_QUOTED));
    problems.push(...describe({ ...rebuilt, lostCount }, !!copied));
    if (dataBytes(folder) > 0) problems.push(keepOriginal(folder, path));
  }
  installTempFile(folder);
  const fresh = new Seal(folder, 0);
  fresh.renew(fileStamp(path));
  fresh.noteCommit(0, messageCount);
  fresh.close();
  return { row, rebuilt: true, messageCount, lostCount, problems, deathCount: 0 };
}

function describe({ messageCount, lostCount, hasSettings }: Rebuilt, isExact: boolean): string[] {
  const loss = isExact ? lostCount : lostCount > 0 ? `at least ${lostCount}` : 'none known';
  return [
    `It has been rebuilt. Messages saved: ${messageCount}. Messages lost: ${loss}.`,
    ...(isExact || messageCount === 0 ? [] : ['Some that were already delivered may come again, with the same ids.']),
    ...(hasSettings ? [] : ['The stored maxBytes and overflow are back at their defaults.']),
  ];
}
