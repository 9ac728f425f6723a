/**
 * A message as the payload of a record. Offsets count from the record's start.
 *
 *   24  queue key: f64
 *   32  enqueuedAt × 16 + has extras × 8 + kind: f64
 *   40  the body; or, with extras:
 *       dueAt: f64 | expiresAt: f64 (0: never) | priority: i32 |
 *       attempts: u28, and a bit each: has kin, has an origin, keeps its result, has keys | crashes: u16 | uncounted: u16 |
 *       size of labels: u16 | size of failure: u16 | origin, if any: f64 | labels (JSON) | failure (JSON) | the body
 */

import { createHash } from 'node:crypto';
import type { ChildCounts, Kin } from '../base/family.js';
import type { Headers, JobOptions } from '../base/message.js';
import { aligned, Region } from '../base/region.js';
import type { Overflow } from '../base/stats.js';
import { lengthAt, nonceAt, RECORD_HEADER_BYTES, ticketAt, writeRecordHeader } from './record.js';

/**
 * The first four are codecs. A declaration precedes a queue's first push. Its body is the name behind its queue key,
 * and its labels, if it has any, are a `Declaration`.
 */
export const Kind = { json: 0, msgpack: 1, raw: 2, bytes: 3, declaration: 7 } as const;
export type Kind = (typeof Kind)[keyof typeof Kind];

/** A queue's own limits. What is absent stays as it is, and `null` lifts the limit. */
export type QueueSettings = Readonly<{ maxBytes?: number | null | undefined; overflow?: Overflow | undefined }>;

/** `isRead`: its thread has just started a reader, whose first call may reach the engine after the pushes. */
export type Declaration = QueueSettings & Readonly<{ isRead?: true; keepResultsMs?: number }>;

export const PLAIN_HEADER_BYTES = 40;
export const TEXT_MAX_BYTES = 0xffff;
export const PRIORITY_MIN = -128;
export const PRIORITY_MAX = 127;
export const EXTRAS_HEADER_BYTES = 72;
export const ORIGIN_HEADER_BYTES = 80;
const HAS_EXTRAS = 8;
const KIND_MASK = 7;
const COUNT_MAX = 0xffff;
const HAS_KEYS = 1 << 31;
const KEEPS_RESULT = 1 << 30;
const HAS_ORIGIN = 1 << 29;
const HAS_KIN = 1 << 28;

/** What the engine adds to a job's labels for those who look at it. */
export type Shown = Readonly<{ progress?: unknown; children?: ChildCounts }>;
export type Labels = JobOptions & Shown & Readonly<{ name?: string; headers?: Headers; kin?: Kin }>;

type Utf8Writer = Buffer & { utf8Write(text: string, offset: number, maxBytes: number): number };

const KEYS_PATTERN =
  /^\{(?:"group":("[^"\\]*(?:\\.[^"\\]*)*"),?)?(?:"dedupeKey":("[^"\\]*(?:\\.[^"\\]*)*"),?(?:"dedupeMs":([^,}]+),?)?("replace":true)?)?/;
const NO_LABELS: Labels = {};
const NO_KIN: Kin = {};

export interface Extras {
  dueAt: number;
  expiresAt: number;
  priority: number;
  /** Runs that counted against the job. */
  attempts: number;
  /** Runs during which its thread died. */
  crashes: number;
  /** Those of the crashes that may have been a neighbour's doing. */
  uncounted: number;
  /** `Labels` as JSON, or empty. */
  labels: string;
  /** The labels hold a group or a dedupe key, `keepResultsMs`, and `kin`. With these the engine seldom has to parse them. */
  hasKeys: boolean;
  keepsResult: boolean;
  hasKin: boolean;
  /** Its last error: as `wal/failures.ts` stores it, or for a client as JSON. */
  failure: string;
  /** Of a message that was taken in from another store: the ticket in its id. */
  origin?: number | undefined;
}

/** 53 bits of the name's SHA-256, so that `push` needs no lookup and records have a fixed header. */
export function queueKeyOf(name: string): number {
  return Number(createHash('sha256').update(name).digest().readBigUInt64LE() >> 11n);
}

export function headerBytesOf(extras: Extras | undefined): number {
  if (!extras) return PLAIN_HEADER_BYTES;
  return fixedBytesOf(extras) + textBytes(extras.labels) + textBytes(extras.failure);
}

function fixedBytesOf({ origin }: Extras): number {
  return origin === undefined ? EXTRAS_HEADER_BYTES : ORIGIN_HEADER_BYTES;
}

function textBytes(text: string): number {
  return text === '' ? 0 : Buffer.byteLength(text);
}

/** What `write` ends in on every runtime, without its checks of the arguments. */
function writeText(bytes: Buffer, text: string, offset: number): number {
  return (bytes as Utf8Writer).utf8Write(text, offset, bytes.length - offset);
}

/** Writes all but the record's own header, into space known to suffice. Returns the record's length. */
export function writeEnvelope(
  region: Region,
  offset: number,
  queueKey: number,
  enqueuedAt: number,
  kind: Kind,
  extras: Extras | undefined,
  body: string | Uint8Array,
): number {
  const index = offset >> 3;
  region.floats[index + 3] = queueKey;
  region.floats[index + 4] = enqueuedAt * 16 + (extras ? kind + HAS_EXTRAS : kind);
  const headerBytes = extras ? writeExtras(region, offset, extras) : PLAIN_HEADER_BYTES;
  if (typeof body === 'string') return headerBytes + writeText(region.bytes, body, offset + headerBytes);
  region.write(body, offset + headerBytes);
  return headerBytes + body.length;
}

/** The same message for another queue, without encoding its text again. The record's own header is yet to be written. */
export function copyEnvelope(region: Region, from: number, length: number, offset: number, queueKey: number): void {
  region.copyFrom(region, from, aligned(length), offset);
  region.floats[(offset >> 3) + 3] = queueKey;
}

function writeExtras({ bytes, words, floats }: Region, offset: number, extras: Extras): number {
  const start = offset + fixedBytesOf(extras);
  const labelsBytes = extras.labels === '' ? 0 : writeText(bytes, extras.labels, start);
  const failureBytes = extras.failure === '' ? 0 : writeText(bytes, extras.failure, start + labelsBytes);
  const index = offset >> 2;
  floats[(offset >> 3) + 5] = extras.dueAt;
  floats[(offset >> 3) + 6] = extras.expiresAt;
  words[index + 14] = extras.priority;
  const flags =
    (extras.hasKeys ? HAS_KEYS : 0) | (extras.keepsResult ? KEEPS_RESULT : 0) | (extras.hasKin ? HAS_KIN : 0);
  words[index + 15] = extras.attempts | flags;
  words[index + 16] = Math.min(extras.crashes, COUNT_MAX) | (Math.min(extras.uncounted, COUNT_MAX) << 16);
  words[index + 17] = labelsBytes | (failureBytes << 16);
  if (extras.origin !== undefined) {
    words[index + 15] |= HAS_ORIGIN;
    floats[(offset >> 3) + 9] = extras.origin;
  }
  return start - offset + labelsBytes + failureBytes;
}

export function queueKeyAt(region: Region, offset: number): number {
  return region.floats[(offset >> 3) + 3];
}

export function enqueuedAt(region: Region, offset: number): number {
  return Math.floor(region.floats[(offset >> 3) + 4] / 16);
}

export function kindAt(region: Region, offset: number): Kind {
  return (region.floats[(offset >> 3) + 4] & KIND_MASK) as Kind;
}

export function hasExtras(region: Region, offset: number): boolean {
  return (region.floats[(offset >> 3) + 4] & HAS_EXTRAS) !== 0;
}

/** No declaration, and without extras. */
export function isPlainMessage(region: Region, offset: number): boolean {
  return (region.floats[(offset >> 3) + 4] & (HAS_EXTRAS | KIND_MASK)) <= Kind.bytes;
}

/** 0 unless the message was delayed. */
export function dueAt(region: Region, offset: number): number {
  return hasExtras(region, offset) ? region.floats[(offset >> 3) + 5] : 0;
}

/** When it was due, or else pushed. */
export function readyAt(region: Region, offset: number): number {
  return dueAt(region, offset) || enqueuedAt(region, offset);
}

/** Infinity unless the message has a time to live. */
export function expiresAt(region: Region, offset: number): number {
  return (hasExtras(region, offset) && region.floats[(offset >> 3) + 6]) || Infinity;
}

function extraWord(region: Region, offset: number, index: number): number {
  return hasExtras(region, offset) ? region.words[(offset >> 2) + index] : 0;
}

export function priorityAt(region: Region, offset: number): number {
  return extraWord(region, offset, 14);
}

export function attemptsAt(region: Region, offset: number): number {
  return extraWord(region, offset, 15) & ~(HAS_KEYS | KEEPS_RESULT | HAS_ORIGIN | HAS_KIN);
}

export function hasKin(region: Region, offset: number): boolean {
  return (extraWord(region, offset, 15) & HAS_KIN) !== 0;
}

export function kinAt(region: Region, offset: number): Kin {
  return (hasKin(region, offset) && parseLabelsAt(region, offset).kin) || NO_KIN;
}

export function hasOrigin(region: Region, offset: number): boolean {
  return (extraWord(region, offset, 15) & HAS_ORIGIN) !== 0;
}

/** The ticket that it was pushed with, in whichever store. */
export function idTicketAt(region: Region, offset: number): number {
  return hasOrigin(region, offset) ? region.floats[(offset >> 3) + 9] : ticketAt(region, offset);
}

/** For a record that `hasExtras`. */
function textStartAt({ words }: Region, offset: number): number {
  return offset + (words[(offset >> 2) + 15] & HAS_ORIGIN ? ORIGIN_HEADER_BYTES : EXTRAS_HEADER_BYTES);
}

export function keepsResultAt(region: Region, offset: number): boolean {
  return (extraWord(region, offset, 15) & KEEPS_RESULT) !== 0;
}

export function hasKeys(region: Region, offset: number): boolean {
  return extraWord(region, offset, 15) < 0;
}

export function crashesAt(region: Region, offset: number): number {
  return extraWord(region, offset, 16) & COUNT_MAX;
}

export function labelsAt(region: Region, offset: number): string {
  const sizeBytes = extraWord(region, offset, 17) & TEXT_MAX_BYTES;
  if (sizeBytes === 0) return '';
  const start = textStartAt(region, offset);
  return region.bytes.toString('utf8', start, start + sizeBytes);
}

export function parseLabelsAt(region: Region, offset: number): Labels {
  const labels = labelsAt(region, offset);
  return labels === '' ? NO_LABELS : JSON.parse(labels);
}

/** For a record that `hasKeys`. The two keys are as JSON. Parsing all of its labels would take several times as long. */
export function keysAt(
  region: Region,
  offset: number,
): { group?: string; dedupeKey?: string; dedupeMs: number; replace: boolean } {
  const [, group, dedupeKey, dedupeMs = 0, replace] = KEYS_PATTERN.exec(labelsAt(region, offset)) ?? [];
  return { group, dedupeKey, dedupeMs: Number(dedupeMs), replace: replace !== undefined };
}

/** In the order that `keysAt` reads. */
export function formatLabels(labels: Labels): string {
  const { group, dedupeKey, dedupeMs, replace, maxAttempts, keepResultsMs, schedule, name, headers, kin } = labels;
  // The commonest, without the cost of an object.
  if ((dedupeMs ?? replace ?? maxAttempts ?? keepResultsMs ?? schedule ?? name ?? headers) === undefined) {
    if ((dedupeKey ?? kin) === undefined) return `{"group":${JSON.stringify(group)}}`;
    if ((group ?? kin) === undefined) return `{"dedupeKey":${JSON.stringify(dedupeKey)}}`;
    if ((group ?? dedupeKey) === undefined) return `{"kin":${JSON.stringify(kin)}}`;
  }
  const ordered = { group, dedupeKey, dedupeMs, replace, maxAttempts, keepResultsMs, schedule, name, headers, kin };
  return JSON.stringify(ordered);
}

/** The changes that add to a record's labels. None if they would not fit. */
export function relabelled(region: Region, offset: number, added: Labels): Partial<Extras> {
  const all = { ...parseLabelsAt(region, offset), ...added };
  const labels = JSON.stringify(all);
  return Buffer.byteLength(labels) <= TEXT_MAX_BYTES ? { labels, hasKin: all.kin !== undefined } : {};
}

export function failureAt(region: Region, offset: number): string {
  const end = bodyStartAt(region, offset);
  const sizeBytes = extraWord(region, offset, 17) >>> 16;
  return sizeBytes === 0 ? '' : region.bytes.toString('utf8', end - sizeBytes, end);
}

export function bodyStartAt(region: Region, offset: number): number {
  if (!hasExtras(region, offset)) return offset + PLAIN_HEADER_BYTES;
  const sizes = region.words[(offset >> 2) + 17];
  return textStartAt(region, offset) + (sizes & TEXT_MAX_BYTES) + (sizes >>> 16);
}

export function bodyAt(region: Region, offset: number): Buffer {
  return region.view(bodyStartAt(region, offset), offset + lengthAt(region, offset));
}

export function extrasAt(region: Region, offset: number): Extras {
  const expiry = expiresAt(region, offset);
  return {
    dueAt: dueAt(region, offset),
    expiresAt: expiry === Infinity ? 0 : expiry,
    priority: priorityAt(region, offset),
    attempts: attemptsAt(region, offset),
    crashes: crashesAt(region, offset),
    uncounted: extraWord(region, offset, 16) >>> 16,
    labels: labelsAt(region, offset),
    hasKeys: hasKeys(region, offset),
    keepsResult: keepsResultAt(region, offset),
    hasKin: hasKin(region, offset),
    failure: failureAt(region, offset),
    origin: hasOrigin(region, offset) ? idTicketAt(region, offset) : undefined,
  };
}

export function freshExtras(dueAt: number, expiresAt: number, priority: number, labels: string): Extras {
  return {
    dueAt,
    expiresAt,
    priority,
    attempts: 0,
    crashes: 0,
    uncounted: 0,
    labels,
    hasKeys: false,
    keepsResult: false,
    hasKin: false,
    failure: '',
  };
}

/** A record of its own, at offset 0 of the result. Of its header it has only the length. */
export function newRecord(
  queueKey: number,
  enqueuedAt: number,
  kind: Kind,
  extras: Extras | undefined,
  body: string | Uint8Array,
): Region {
  const record = Region.allocate(aligned(headerBytesOf(extras) + Buffer.byteLength(body)));
  record.floats[record.floats.length - 1] = 0; // Or its padding could be a piece of another message.
  record.words.fill(0, 0, RECORD_HEADER_BYTES / 4);
  record.words[0] = writeEnvelope(record, 0, queueKey, enqueuedAt, kind, extras, body);
  return record;
}

/** A new record with the same id and body, at offset 0 of the result. */
export function withExtras(
  region: Region,
  offset: number,
  changes: Partial<Extras>,
  salt: number,
  ticket: number = ticketAt(region, offset),
): Region {
  const extras = { ...extrasAt(region, offset), ...changes };
  const queueKey = queueKeyAt(region, offset);
  const copy = newRecord(queueKey, enqueuedAt(region, offset), kindAt(region, offset), extras, bodyAt(region, offset));
  writeRecordHeader(copy, 0, lengthAt(copy, 0), ticket, nonceAt(region, offset), salt);
  return copy;
}
