import { conformanceTests } from 'spillway/testing';
import { afterAll, expect, test } from 'vitest';
import { queueOn } from '../bullmq/support.js';
import { conforms, PROXY_LIMIT_BYTES } from '../support/conformance.js';
import { startRedis } from '../support/redis.js';

const password = 'open-sesame';
const server = await startRedis({
  args: ['--requirepass', password, '--proto-max-bulk-len', '1mb', '--client-query-buffer-limit', '1mb'],
});
const client = server.client({ password });
afterAll(() => server.dispose());

const module = new URL('destinations.mjs', import.meta.url);
const poison = 'x'.repeat(1_100_000);
let made = 0;

const keyTarget =
  (read, more = {}) =>
  () => {
    const key = `key-${++made}`;
    return {
      port: server.port,
      options: ({ host, port, wrongPassword = password }) => ({
        url: `redis://:${wrongPassword}@${host}:${port}`,
        key,
        ...more,
      }),
      read: async () => (await read(key)).map((text) => JSON.parse(text)),
    };
  };

conforms('redisList', {
  module: 'spillway/redis',
  exportName: 'redisList',
  poison,
  maxRequestBytes: PROXY_LIMIT_BYTES,
  target: keyTarget((key) => client.lrange(key, 0, -1), { command: 'RPUSH' }),
});

conforms('redisStream', {
  module: 'spillway/redis',
  exportName: 'redisStream',
  poison,
  maxRequestBytes: PROXY_LIMIT_BYTES,
  target: keyTarget(async (key) => (await client.xrange(key, '-', '+')).map(([, fields]) => fields[3])),
});

conforms('redisSortedSet', {
  module,
  exportName: 'sortedSet',
  poison,
  maxRequestBytes: PROXY_LIMIT_BYTES,
  target: keyTarget(async (key) =>
    (await client.zrange(key, 0, -1)).map((member) => JSON.stringify(JSON.parse(member).data)),
  ),
});

const bullmqWith = (connection) => ({
  module,
  exportName: 'bullmqQueue',
  poison: 'poison',
  target() {
    const name = `jobs-${++made}`;
    return {
      port: server.port,
      options: ({ host, port, wrongPassword = password }) => ({
        name,
        connection: { host, port, password: wrongPassword, ...connection },
      }),
      read: async () =>
        (await queueOn(server, { name, connection: { password } }).getWaiting()).map(({ data }) => data),
    };
  },
});

conforms('bullmq', bullmqWith({}));

// By default ioredis itself sends the cut commands again, all at once, and nothing can withdraw them.
test("bullmq's batches shrink for a proxy, if its client does not send them again", async () => {
  const description = { ...bullmqWith({ autoResendUnfulfilledCommands: false }), maxRequestBytes: PROXY_LIMIT_BYTES };
  const { run } = conformanceTests(description).find(({ name }) => name.startsWith('the largest'));
  await expect(run()).resolves.toBeUndefined();
});
