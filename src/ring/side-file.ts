/**
 * A chain of records too large for a lane goes into a side file, and the lane gets a pointer record with the chain's
 * first ticket.
 *
 *   side file       | magic: i32 | format version: i32 | records |
 *   pointer payload | size of the records: f64 |
 */
import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { FORMAT_VERSION } from '../base/format.js';
import { Region } from '../base/region.js';
import { isMissing } from '../platform/errno.js';
import { readWholeFile, writeWholeFile } from '../platform/open-file.js';
import { readHeader } from './mapped-file.js';
import { intactSize, RECORD_HEADER_BYTES, ticketAt } from './record.js';

const MAGIC = 0x44535053; // "SPSD"
export const SIDE_HEADER_BYTES = 8;
export const POINTER_BYTES = RECORD_HEADER_BYTES + 8;

export type SideFileName = Readonly<{ lane: number; ticket: number }>;

export function sidePath(folder: string): string {
  return join(folder, 'side');
}

export function sideFilePath(folder: string, { lane, ticket }: SideFileName): string {
  return join(sidePath(folder), `${lane}-${ticket}`);
}

export function listSideFiles(folder: string): SideFileName[] {
  return readdirSync(sidePath(folder)).flatMap((name) => {
    const match = /^(\d+)-(\d+)$/.exec(name);
    return match ? [{ lane: Number(match[1]), ticket: Number(match[2]) }] : [];
  });
}

export function refuseNewerSideFile(folder: string, name: SideFileName): void {
  readHeader(sideFilePath(folder, name), MAGIC);
}

export function removeSideFile(folder: string, name: SideFileName): void {
  rmSync(sideFilePath(folder, name), { force: true });
}

/** `contents` has its records in place after room for the header. Leaves no file behind if it throws. */
export function writeSideFile(folder: string, name: SideFileName, contents: Region): void {
  contents.words[0] = MAGIC;
  contents.words[1] = FORMAT_VERSION;
  try {
    writeWholeFile(sideFilePath(folder, name), contents.bytes);
  } catch (error) {
    removeSideFile(folder, name);
    throw error;
  }
}

/** The file's contents if every record of the chain is intact, else `undefined`. */
export function readSideFile(folder: string, name: SideFileName, sizeBytes: number, salt: number): Region | undefined {
  let contents: Region;
  try {
    contents = Region.of(readWholeFile(sideFilePath(folder, name)));
  } catch (error) {
    if (isMissing(error)) return undefined;
    throw error;
  }
  const end = SIDE_HEADER_BYTES + sizeBytes;
  if (contents.bytes.length !== end) return undefined;
  for (let offset = SIDE_HEADER_BYTES, ticket = name.ticket; offset < end; ticket++) {
    const recordBytes = intactSize(contents, offset, end, salt);
    if (recordBytes === 0 || ticketAt(contents, offset) !== ticket) return undefined;
    offset += recordBytes;
  }
  return contents;
}
