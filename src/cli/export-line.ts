/**
 * A message as one line of JSON, and back. The body is `data` where that gives the same bytes again, else `text` if it
 * is UTF-8, else `base64`. The marker, whose value is the version of this form, tells such a line from a user's value.
 */
import { isUtf8 } from 'node:buffer';
import type { Birth, ChildEnd, Kin } from '../base/family.js';
import type { TakenKey } from '../base/message.js';
import { IMPORTED_KIN } from '../client/push-options.js';
import type { EncodedMessage, Schedule, ScheduleOptions, StoredMessage, When } from '../index.js';
import { endFields, endOfLine, kinFields, kinOfLine } from './family-lines.js';

const MARKER = '$spillway';
const VERSION = 1;
const BODY_FIELDS = ['data', 'text', 'base64'];
const JOB_FIELDS = ['group', 'dedupeKey', 'dedupeMs', 'replace', 'maxAttempts', 'keepResultsMs'] as const;
const RUN_FIELDS = ['failedAt', 'error', 'startedAt', 'pid', 'finishedAt', 'progress', 'children'] as const;
const OPTIONAL_FIELDS = [...JOB_FIELDS, ...RUN_FIELDS];
const SCHEDULE_FIELDS = new Set([MARKER, 'schedule', 'when', 'options', 'nextAt', 'codec', ...BODY_FIELDS]);
const KEY_FIELDS = new Set([MARKER, 'keyHash', 'untilAt']);
const END_FIELDS = new Set([MARKER, 'endOf', 'id', 'state', 'error', 'codec', ...BODY_FIELDS]);
const HASH_DIGITS = 13;
const FIELDS = new Set([
  ...[
    MARKER,
    'sharesKey',
    'tick',
    'childOf',
    'parentOf',
    'codec',
    'name',
    'headers',
    'priority',
    'dueAt',
    'expiresAt',
    ...JOB_FIELDS,
    ...BODY_FIELDS,
  ],
  // For the reader only.
  ...['id', 'state', 'enqueuedAt', 'attempts', 'result', ...RUN_FIELDS],
]);

/** A line that is a schedule has the body that it pushes. */
export type Line =
  | (EncodedMessage & {
      readonly [IMPORTED_KIN]?: Kin | undefined;
      readonly declares?: Readonly<{ name: string; when: When; options: ScheduleOptions; nextAt: number | undefined }>;
    })
  | Readonly<{ takenKey: TakenKey }>;

/** `sharesKey`: an earlier line has its dedupe key, and would absorb it or be replaced by it. */
export function toExportLine(message: StoredMessage, sharesKey = false): string {
  const { id, state, enqueuedAt, codec, name, headers, priority, dueAt, expiresAt, attempts } = message;
  let line = `{"${MARKER}":${VERSION},"id":"${id}","state":"${state}","enqueuedAt":${enqueuedAt},"codec":"${codec}"`;
  if (name !== undefined) line += `,"name":${JSON.stringify(name)}`;
  if (headers) line += `,"headers":${JSON.stringify(headers)}`;
  if (priority !== 0) line += `,"priority":${priority}`;
  if (attempts > 0) line += `,"attempts":${attempts}`;
  for (const field of OPTIONAL_FIELDS)
    if (message[field] !== undefined) line += `,"${field}":${JSON.stringify(message[field])}`;
  // A line with the field `schedule` is a schedule itself.
  if (message.schedule) line += `,"tick":${JSON.stringify(message.schedule)}`;
  line += kinFields(message.kin);
  if (sharesKey) line += ',"sharesKey":true';
  if (message.result !== undefined)
    line += `,"result":${JSON.stringify(message.result, (_, value) => (typeof value === 'bigint' ? String(value) : value))}`;
  // Pushing a dead letter is a retry, which also clears its times.
  if (state === 'dead') return `${line},${bodyField(message)}}`;
  if (dueAt > enqueuedAt) line += `,"dueAt":${dueAt}`;
  if (expiresAt !== undefined) line += `,"expiresAt":${expiresAt}`;
  return `${line},${bodyField(message)}}`;
}

export function toScheduleLine(schedule: Schedule): string {
  const { name, cron, timezone, everyMs, nextAt, options, codec } = schedule;
  const head = { [MARKER]: VERSION, schedule: name, when: { cron, timezone, everyMs }, nextAt, options, codec };
  return `${JSON.stringify(head).slice(0, -1)},${bodyField(schedule)}}`;
}

export function toEndLine(birth: Birth, end: ChildEnd): string {
  const [fields, result] = endFields(birth, end);
  return `{"${MARKER}":${VERSION},${fields}${result ? `,"codec":"${result.codec}",${bodyField(result)}` : ''}}`;
}

export function toKeyLine([first, second, untilAt]: TakenKey): string {
  const keyHash = [first, second].map((hash) => hash.toString(16).padStart(HASH_DIGITS, '0')).join('');
  return JSON.stringify({ [MARKER]: VERSION, keyHash, untilAt });
}

function bodyField({ codec, bytes, data }: StoredMessage | Schedule): string {
  if (codec === 'msgpack' || codec === 'bytes' || !isUtf8(bytes)) return `"base64":"${bytes.toString('base64')}"`;
  const text = bytes.toString();
  return codec === 'json' && encodesAs(data, text) ? `"data":${text}` : `"text":${JSON.stringify(text)}`;
}

function encodesAs(data: unknown, text: string): boolean {
  try {
    return JSON.stringify(data) === text;
  } catch {
    return false; // Nested too deeply.
  }
}

export function isExportLine(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && MARKER in value;
}

/** Checks the form of the line. The values of the options are left to `pushEncoded`'s own checks. */
export function fromExportLine(line: Record<string, unknown>): Line {
  if (line[MARKER] !== VERSION) throw new Error(`${MARKER} is not ${VERSION}, the only form that this release reads.`);
  const fields =
    'keyHash' in line ? KEY_FIELDS : 'schedule' in line ? SCHEDULE_FIELDS : 'endOf' in line ? END_FIELDS : FIELDS;
  let bodies = 0;
  for (const field in line) {
    if (!fields.has(field)) throw new Error(`An exported message has no field ${JSON.stringify(field.slice(0, 40))}.`);
    if (BODY_FIELDS.includes(field)) bodies++;
  }
  if ('keyHash' in line) return { takenKey: takenKeyOf(line) };
  if ('endOf' in line && bodies <= 1) {
    const { kin, bytes } = endOfLine(line, bodies > 0 ? bytesOf(line) : undefined);
    return { bytes, codec: 'bytes', [IMPORTED_KIN]: kin };
  }
  if (bodies !== 1) throw new Error('An exported message has exactly one of data, text and base64.');
  const bytes = bytesOf(line);
  const { codec, name, headers, priority, dueAt, expiresAt, group, maxAttempts, sharesKey = false } = line;
  if ('schedule' in line) {
    const nextAt = line.nextAt === undefined ? undefined : timeOf('nextAt', line.nextAt);
    return {
      bytes,
      codec,
      declares: { name: line.schedule, when: line.when, options: line.options ?? {}, nextAt },
    } as Line;
  }
  if (typeof sharesKey !== 'boolean') throw new Error('sharesKey must be true or false.');
  const { dedupeKey, dedupeMs, replace }: Record<string, unknown> = sharesKey ? {} : line;
  return {
    bytes,
    codec,
    name,
    headers,
    priority,
    dueAt,
    expiresAt,
    group,
    dedupeKey,
    dedupeMs,
    replace,
    maxAttempts,
    keepResultsMs: line.keepResultsMs,
    schedule: line.tick,
    [IMPORTED_KIN]: kinOfLine(line),
  } as Line;
}

function timeOf(field: string, value: unknown): number {
  if (typeof value === 'number' && value > 0 && value <= Number.MAX_SAFE_INTEGER) return value;
  throw new Error(`${field} must be a number of milliseconds since 1970.`);
}

function takenKeyOf({ keyHash, untilAt }: Record<string, unknown>): TakenKey {
  if (typeof keyHash !== 'string' || !/^[0-9a-f]{26}$/i.test(keyHash))
    throw new Error('keyHash must be 26 hexadecimal digits, as export prints it.');
  const [first, second] = [0, HASH_DIGITS].map((at) => Number.parseInt(keyHash.slice(at, at + HASH_DIGITS), 16));
  return [first, second, timeOf('untilAt', untilAt)];
}

function bytesOf({ codec, data, text, base64 }: Record<string, unknown>): Buffer {
  if (data !== undefined) {
    if (codec === 'json') return Buffer.from(JSON.stringify(data));
    throw new Error('data goes with the codec "json". Other codecs take text or base64.');
  }
  if (text !== undefined) {
    if (typeof text === 'string' && text.isWellFormed()) return Buffer.from(text);
    throw new Error('text must be a string without lone surrogates.');
  }
  // Node's decoder skips what it does not understand.
  const bytes = Buffer.from(String(base64), 'base64');
  if (bytes.toString('base64') === base64) return bytes;
  throw new Error('base64 is not valid, padded Base64.');
}
