/**
 * The script that applies a batch once.
 *
 *   KEYS   the destination's key, its marks
 *   ARGV   epoch, batch number, blob...
 *   marks  a hash: epoch -> "<highest number applied> <when last used, in seconds>"
 *
 * A batch that was uploaded in parts has, in place of its blobs, the suffix of each part and how many parts each blob has.
 * They lie among the marks, as <epoch>:<number>.
 *
 * Redis does not roll a script back, so whatever can be refused must come before the first message is stored. The mark
 * is first written unchanged. That meets a full memory, a read-only server and an ACL, and gives WAIT a write to wait
 * for even when the batch is skipped. The first write to the key meets a wrong type or an ACL with nothing stored. All
 * later writes repeat one of those two.
 *
 * The marks have no expiry, which would expose them to the volatile-* eviction policies. Each new epoch clears out a
 * sample of them instead.
 */
import { MARK_LIFE_DAYS } from '../marks.js';

const MARK_LIFE_SECONDS = MARK_LIFE_DAYS * 24 * 60 * 60;
const MARKS_SAMPLED = 100;

const BLOBS_GIVEN = 'local blobs, first = ARGV, 3';
const BLOBS_UPLOADED = `
local blobs, first, suffix, partCount = {}, 1, ARGV[3], 0
for index = 4, #ARGV do
  local parts = {}
  for i = 1, tonumber(ARGV[index]) do
    partCount = partCount + 1
    local field = epoch .. ':' .. partCount
    local part = call('HGET', marks, field) or ''
    if string.sub(part, -#suffix) ~= suffix then return redis.error_reply('TRYAGAIN A part of the batch is missing') end
    call('HDEL', marks, field)
    parts[i] = string.sub(part, 1, -#suffix - 1)
  end
  blobs[index - 3] = table.concat(parts)
end`;

/** `writeBlob` is Lua that stores the messages of `blob` in `key`. */
export function onceOnlyScript(writeBlob: string, isUploaded = false): string {
  return `
local call, key, marks, epoch, number = redis.call, KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local now = call('TIME')[1]
${isUploaded ? BLOBS_UPLOADED : BLOBS_GIVEN}
local applied = string.match(call('HGET', marks, epoch) or '-1', '^%S+')
call('HSET', marks, epoch, applied .. ' ' .. now)
if tonumber(number) <= tonumber(applied) then return 0 end

if applied == '-1' then
  local sample, old = call('HRANDFIELD', marks, ${MARKS_SAMPLED}, 'WITHVALUES'), {}
  for i = 1, #sample, 2 do
    if now - string.match(string.sub(sample[i + 1], -20), '%d+$') > ${MARK_LIFE_SECONDS} then old[#old + 1] = sample[i] end
  end
  -- Also with nothing to delete: an ACL without HDEL should show on the first day.
  call('HDEL', marks, '', unpack(old))
end

for index = first, #blobs do
  local blob = blobs[index]
  ${writeBlob}
end
call('HSET', marks, epoch, number .. ' ' .. now)
return 1`;
}
