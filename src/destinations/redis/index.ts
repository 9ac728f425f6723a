export type { RedisClusterConnection, RedisConnection } from './address.js';
export type { RedisDestinationOptions } from './destination.js';
export { type RedisListOptions, redisList } from './list.js';
export { type RedisSortedSetOptions, redisSortedSet } from './sorted-set.js';
export { type RedisStreamOptions, redisStream } from './stream.js';
