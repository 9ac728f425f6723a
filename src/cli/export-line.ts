/**
 * A message as one line of JSON, and back. The body is `data` where that gives the same bytes again, else `text` if it
 * is UTF-8, else `base64`. The marker, whose value is the version of this form, tells such a line from a user's value.
 */
import { isUtf8 } from 'node:buffer';
import type { EncodedMessage, Schedule, ScheduleOptions, StoredMessage, When } from '../index.js';

const MARKER = '$spillway';
const VERSION = 1;
const BODY_FIELDS = ['data', 'text', 'base64'];
const JOB_FIELDS = ['group', 'dedupeKey', 'dedupeMs', 'replace', 'maxAttempts'] as const;
const RUN_FIELDS = ['failedAt', 'error', 'startedAt', 'pid', 'finishedAt'] as const;
const OPTIONAL_FIELDS = [...JOB_FIELDS, ...RUN_FIELDS];
const SCHEDULE_FIELDS = new Set([MARKER, 'schedule', 'when', 'options', 'nextAt', 'codec', ...BODY_FIELDS]);
const FIELDS = new Set([
  ...[MARKER, 'codec', 'name', 'headers', 'priority', 'dueAt', 'expiresAt', ...JOB_FIELDS, ...BODY_FIELDS],
  // For the reader only.
  ...['id', 'state', 'enqueuedAt', 'attempts', 'result', ...RUN_FIELDS],
]);

/** A line that is a schedule has the body that it pushes. */
export type Line = EncodedMessage & {
  readonly schedule?: Readonly<{ name: string; when: When; options: ScheduleOptions }>;
};

export function toExportLine(message: StoredMessage): string {
  const { id, state, enqueuedAt, codec, name, headers, priority, dueAt, expiresAt, attempts } = message;
  let line = `{"${MARKER}":${VERSION},"id":"${id}","state":"${state}","enqueuedAt":${enqueuedAt},"codec":"${codec}"`;
  if (name !== undefined) line += `,"name":${JSON.stringify(name)}`;
  if (headers) line += `,"headers":${JSON.stringify(headers)}`;
  if (priority !== 0) line += `,"priority":${priority}`;
  if (attempts > 0) line += `,"attempts":${attempts}`;
  for (const field of OPTIONAL_FIELDS)
    if (message[field] !== undefined) line += `,"${field}":${JSON.stringify(message[field])}`;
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
  let bodies = 0;
  for (const field in line) {
    if (!('schedule' in line ? SCHEDULE_FIELDS : FIELDS).has(field))
      throw new Error(`An exported message has no field ${JSON.stringify(field.slice(0, 40))}.`);
    if (BODY_FIELDS.includes(field)) bodies++;
  }
  if (bodies !== 1) throw new Error('An exported message has exactly one of data, text and base64.');
  const bytes = bytesOf(line);
  const { codec, name, headers, priority, dueAt, expiresAt, group, dedupeKey, dedupeMs, replace, maxAttempts } = line;
  if ('schedule' in line)
    return { bytes, codec, schedule: { name: line.schedule, when: line.when, options: line.options ?? {} } } as Line;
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
  } as Line;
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
