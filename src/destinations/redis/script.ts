/**
 * The script that applies a batch once.
 *
 *   KEYS   the destination's key, its marks
 *   ARGV   epoch, batch number, blob...
 *   marks  a hash: epoch -> "<highest number applied> <when last used, in seconds>"
 *
 * Redis does not roll a script back, so whatever can be refused must come before the first message is stored. The mark
 * is first written unchanged. That meets a full memory, a read-only server and an ACL, and gives WAIT a write to wait
 * for even when the batch is skipped. The first write to the key meets a wrong type or an ACL with nothing stored. All
 * later writes repeat one of those two.
 *
 * The marks have no expiry, which would expose them to the volatile-* eviction policies. Each new epoch clears out a
 * sample of them instead.
 */

/** How long a process may stay down with a batch of unknown outcome, and still not repeat it. */
const MARK_LIFE_SECONDS = 90 * 24 * 60 * 60;
const MARKS_SAMPLED = 100;

/** `writeBlob` is Lua that stores the messages of `blob` in `key`. */
export function onceOnlyScript(writeBlob: string): string {
  return `
local call, key, marks, epoch, number = redis.call, KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local now = call('TIME')[1]
local applied = string.match(call('HGET', marks, epoch) or '-1', '^%S+')
call('HSET', marks, epoch, applied .. ' ' .. now)
if tonumber(number) <= tonumber(applied) then return 0 end

if applied == '-1' then
  local sample, old = call('HRANDFIELD', marks, ${MARKS_SAMPLED}, 'WITHVALUES'), {}
  for i = 1, #sample, 2 do
    if now - string.match(sample[i + 1], '%d+$') > ${MARK_LIFE_SECONDS} then old[#old + 1] = sample[i] end
  end
  -- Also with nothing to delete: an ACL without HDEL should show on the first day.
  call('HDEL', marks, '', unpack(old))
end

for index = 3, #ARGV do
  local blob = ARGV[index]
  ${writeBlob}
end
call('HSET', marks, epoch, number .. ' ' .. now)
return 1`;
}
