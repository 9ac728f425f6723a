/**
 * How a job's end is kept in Redis. BullMQ can keep finished jobs only by one age for the whole queue, so a result that
 * was asked for has a key of its own, which runs out by itself.
 */
import type { Job } from 'bullmq';
import { ignoringErrors, messageOf, SpillwayError } from '../../../base/errors.js';
import type { Failure } from '../../../base/failure.js';
import type { StoredMessage } from '../../../client/messages.js';
import { script } from '../../../destinations/bullmq/script.js';

/** What BullMQ is given as a job's return value where JSON has no form for the truth. */
type Marked = { $spillway: 'undefined' | 'dropped' } | { $spillway: 'unencodable'; reason: string };

export type Outcome =
  | { kind: 'completed'; message: Omit<StoredMessage, 'bytes' | 'data'>; returned: unknown; data?: unknown }
  | { kind: 'cancelled' }
  | { kind: 'absorbed'; by: string };

export const DROPPED: Marked = { $spillway: 'dropped' };

/** BullMQ keeps an error's message and stack. Its name and code go in a last line of the stack. */
const TRAILER = '\n    as ';
/** BullMQ's words for a job that has stalled too often. */
export const STALLED = 'job stalled more than allowable limit';
export const STALLED_REASON = 'Its consumer died, or lost its lock, too often.';
/** How long a duplicate can wait for the job that absorbed it, from when that is due. */
const CLAIM_WAIT_MS = 86_400_000;

export const READ_OUTCOME = script<string | null>(`return call("GET", own .. "outcome:" .. ARGV[1])`);

/** Given a job's id, its lock's token, how long to keep and the outcome. Duplicates may have asked for longer. */
export const KEEP_OUTCOME = script(`
local job, keepMs = prefix .. ARGV[1], tonumber(ARGV[3])
if call("GET", job .. ":lock") ~= ARGV[2] then return end
call("HSET", job, "spillway:ended", 1)
for _, field in ipairs(call("HKEYS", job)) do
  local duplicate = string.match(field, "^spillway:claim:(.*)")
  if duplicate then
    local claimedMs = call("HGET", job, field)
    call("PEXPIRE", own .. "outcome:" .. duplicate, claimedMs)
    keepMs = math.max(keepMs, tonumber(claimedMs))
  end
end
if keepMs == 0 then return end
-- The stored data, since a handler may have changed its copy.
local outcome = string.sub(ARGV[4], 1, -2) .. ',"data":' .. (call("HGET", job, "data") or "{}") .. "}"
call("SET", own .. "outcome:" .. ARGV[1], outcome, "PX", string.format("%d", keepMs))`);

/** Given a duplicate's id, that of the job that absorbed it, and how long to keep. Returns 0 if it comes too late. */
export const CLAIM_OUTCOME = script<0 | 1>(`
local job, keepMs = prefix .. ARGV[2], tonumber(ARGV[3])
if call("EXISTS", job) == 1 and call("HEXISTS", job, "spillway:ended") == 0 then
  call("HSET", job, "spillway:claim:" .. ARGV[1], ARGV[3])
  keepMs = keepMs + math.ceil(tonumber(call("HGET", job, "delay") or 0)) + ${CLAIM_WAIT_MS}
elseif call("EXISTS", own .. "outcome:" .. ARGV[2]) == 0 then
  return 0
end
local outcome = cjson.encode({ kind = "absorbed", by = ARGV[2] })
call("SET", own .. "outcome:" .. ARGV[1], outcome, "PX", string.format("%d", keepMs))
return 1`);

/** A copy of what a handler returned, which BullMQ is sure to take. The job is done whether or not it can be encoded. */
export function toReturned(value: unknown, maxBytes: number): unknown {
  if (value === undefined) return { $spillway: 'undefined' } satisfies Marked;
  try {
    if (ArrayBuffer.isView(value)) throw new TypeError('Bytes are not JSON.');
    const json = JSON.stringify(value);
    if (json === undefined) throw new TypeError(`JSON has no form for a ${typeof value}.`);
    const sizeBytes = Buffer.byteLength(json);
    if (sizeBytes > maxBytes) throw new RangeError(`It has ${sizeBytes} bytes, and the limit is ${maxBytes}.`);
    return JSON.parse(json);
  } catch (error) {
    return { $spillway: 'unencodable', reason: messageOf(error).slice(0, 2000) } satisfies Marked;
  }
}

/** Throws if there is no result. */
export function fromReturned(returned: unknown): unknown {
  const marked = returned as Marked | null | undefined;
  if (marked?.$spillway === 'dropped') throw new SpillwayError('ERR_JOB_GONE', 'The job expired or was replaced.');
  if (marked?.$spillway !== 'unencodable') return marked?.$spillway === 'undefined' ? undefined : returned;
  throw new SpillwayError(
    'ERR_ENCODE',
    `The job is done, but what its handler returned was not kept. ${marked.reason}`,
  );
}

/** An error of our own, since BullMQ acts on the names of some. */
export function toBullError({ name, message, stack = '', code }: Failure, isFinal: boolean): Error {
  const kept = {
    name: isFinal ? 'UnrecoverableError' : 'Error',
    stack: stack + TRAILER + JSON.stringify({ name, code }),
  };
  return Object.assign(new Error(message), kept);
}

/** Of its last run that failed. */
export function failureOf({
  failedReason: message,
  stacktrace,
}: Pick<Job, 'failedReason' | 'stacktrace'>): Failure | undefined {
  const whole = stacktrace?.at(-1);
  if (!message && !whole) return undefined;
  if (message === STALLED) return { name: 'ConsumerDied', message: STALLED_REASON };
  const failure: Failure = { name: 'Error', message: message ?? '' };
  const start = whole?.lastIndexOf(`${TRAILER}{`) ?? -1;
  const named = start < 0 ? undefined : ignoringErrors(() => JSON.parse(`${whole?.slice(start + TRAILER.length)}`));
  const stack = named ? whole?.slice(0, start) : whole;
  return { ...failure, ...named, ...(stack && { stack }) };
}
