/**
 * `maxConcurrency` and `maxPerSecond` over all machines. BullMQ enforces one figure for each. Every consumer keeps its own
 * on a list in Redis for as long as it lives, and sets BullMQ's to the lowest there.
 */
import type { RateLimiterOptions } from 'bullmq';
import type { ConsumerSettings } from '../../../client/jobs/options.js';
import { script } from '../../../destinations/bullmq/script.js';

export const RENEW_LIMITS_MS = 2000;
const LIMITS_LIFE_MS = 30_000;
/** After idle time, this share of a second's jobs may start at once. */
const BURST_SHARE = 1 / 20;

/** Given a consumer's id and its limits, or '' for none.  A figure that others have set stays. */
export const RENEW_LIMITS = script(`
local key, meta = own .. "limits", prefix .. "meta"
local now = tonumber(call("TIME")[1]) * 1000
local mine = ARGV[2] ~= "" and cjson.decode(ARGV[2])
if mine then
  mine.untilAt = now + ${LIMITS_LIFE_MS}
  call("HSET", key, ARGV[1], cjson.encode(mine))
end
local all, hadConcurrency, hadRate, concurrency, rate = call("HGETALL", key)
for index = 1, #all, 2 do
  local each = cjson.decode(all[index + 1])
  hadConcurrency, hadRate = hadConcurrency or each.concurrency, hadRate or each.rate
  if each.untilAt < now or (all[index] == ARGV[1] and not mine) then
    call("HDEL", key, all[index])
  else
    if each.concurrency then concurrency = math.min(concurrency or each.concurrency, each.concurrency) end
    if each.rate and (not rate or each.rate.max / each.rate.duration < rate.max / rate.duration) then rate = each.rate end
  end
end
if concurrency then call("HSET", meta, "concurrency", concurrency)
elseif hadConcurrency then call("HDEL", meta, "concurrency") end
if rate then call("HSET", meta, "max", rate.max, "duration", rate.duration)
elseif hadRate then call("HDEL", meta, "max", "duration") end`);

export function formatLimits({ maxConcurrency, maxPerSecond }: ConsumerSettings): string {
  const concurrency = maxConcurrency < Infinity ? maxConcurrency : undefined;
  const rate = maxPerSecond < Infinity ? limiterOf(maxPerSecond) : undefined;
  return concurrency || rate ? JSON.stringify({ concurrency, rate }) : '';
}

function limiterOf(maxPerSecond: number): RateLimiterOptions {
  const max = Math.min(Math.ceil(maxPerSecond * BURST_SHARE), 2 ** 31);
  return { max, duration: Math.min(Math.ceil((1000 * max) / maxPerSecond), 2 ** 40) };
}
