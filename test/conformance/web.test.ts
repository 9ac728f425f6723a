import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startReceiver } from '../http/support.js';
import { upRedis } from '../redis/support.js';
import { conforms, PROXY_LIMIT_BYTES } from '../support/conformance.js';
import { startMemcached } from '../support/memcached.js';
import { tempFolder } from '../support/store.js';

const password = 'open-sesame';

for (const batch of [undefined, 'ndjson']) {
  conforms(`http, ${batch ?? 'one request each'}`, {
    module: 'spillway/http',
    exportName: 'http',
    poison: 'poison',
    async target() {
      const { port, accepted } = await startReceiver(({ headers, bytes, text }) => {
        if (headers.authorization !== `Basic ${btoa(`ada:${password}`)}`) return 401;
        if (bytes.length > 100_000) return 413;
        return text.includes('poison') ? 422 : 204;
      });
      return {
        port,
        options: ({ host, port, wrongPassword = password }) => ({
          url: `http://ada:${wrongPassword}@${host}:${port}`,
          batch,
        }),
        read: () =>
          accepted().flatMap(({ text }) =>
            text
              .trim()
              .split('\n')
              .map((line) => JSON.parse(line)),
          ),
      };
    },
  });
}

conforms('laravel', {
  module: 'spillway/laravel',
  exportName: 'laravel',
  poison: 'half \ud83d',
  maxRequestBytes: PROXY_LIMIT_BYTES,
  async target() {
    const server = await upRedis({ args: ['--requirepass', password, '--proto-max-bulk-len', '1mb'] });
    const redis = server.client({ password });
    return {
      port: server.port,
      options: ({ host, port, wrongPassword = password }) => ({
        url: `redis://:${wrongPassword}@${host}:${port}`,
        prefix: '',
        job: 'Text@handle',
      }),
      read: async () => (await redis.lrange('queues:default', 0, -1)).map((payload) => JSON.parse(payload).data),
    };
  },
});

conforms('memcached', {
  module: 'spillway/memcached',
  exportName: 'memcached',
  poison: 'x'.repeat(1_100_000),
  maxRequestBytes: PROXY_LIMIT_BYTES,
  async target() {
    const users = join(tempFolder(), 'users');
    writeFileSync(users, `ada:${password}\n`);
    const server = await startMemcached(['-M', '-Y', users]);
    server.credentials = `ada ${password}`;
    return {
      port: server.port,
      options: ({ host, port, wrongPassword = password }) => ({
        url: `memcached://ada:${wrongPassword}@${host}:${port}`,
        key: 'jobs',
      }),
      read: () => server.takeValues('jobs'),
      close: () => server.dispose(),
    };
  },
});
