import { s3 } from 'spillway/handoff';
import { redisList } from 'spillway/redis';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { startProxy } from '../support/proxy.js';
import { type RedisServer, startRedis } from '../support/redis.js';
import { type S3Server, startS3 } from '../support/s3.js';
import { openStore, range } from '../support/store.js';
import { emptied } from './support.js';

let server: S3Server;
let redis: RedisServer;
beforeAll(async () => {
  [server, redis] = await Promise.all([startS3(), startRedis()]);
});
afterAll(() => Promise.all([server?.dispose(), redis?.dispose()]));

test('through S3 and an outage, a batch in doubt and the backlog behind it reach Redis once, from one of the rivals', async () => {
  const bucket = await server.bucket();
  const place = () => s3({ client: server.client(), bucket, prefix: 'api/' });
  const proxy = await startProxy(redis.port);
  onTestFinished(() => proxy.close());
  const list = () => redis.client().lrange('list', 0, -1);
  const { store } = await openStore({ handoff: place() });
  const queue = store.queue('q');
  queue.forward(redisList({ url: `redis://127.0.0.1:${proxy.port}`, key: 'list', command: 'RPUSH' }));
  queue.push(0);
  await queue.onEmpty();
  proxy.swallowReplies();
  queue.pushMany(range(9, 1));
  await expect.poll(list).toHaveLength(10);
  proxy.refuse();
  queue.pushMany(range(990, 10));
  expect(await store.close({ timeoutMs: 1000 })).toEqual({ remaining: 0, handedOff: 999 });

  const between = await openStore({ handoff: place() });
  await emptied(place());
  expect(await between.store.close()).toEqual({ remaining: 0, handedOff: 999 });

  const rivals = await Promise.all(range(3).map(() => openStore({ handoff: place() })));
  for (const { store } of rivals)
    store.queue('q').forward(redisList({ url: redis.url, key: 'list', command: 'RPUSH' }));
  await emptied(place());
  await Promise.all(rivals.map(({ store }) => store.queue('q').onEmpty()));
  expect((await list()).map(Number)).toEqual(range(1000));
  expect(rivals.flatMap(({ events }) => events.error)).toEqual([]);
});

test('a bucket that does not exist is reported at once, and close keeps everything', async () => {
  const { store, events } = await openStore({ handoff: s3({ client: server.client(), bucket: 'missing' }) });
  await expect
    .poll(() => events.error)
    .toMatchObject([{ code: 'ERR_HANDOFF', message: expect.stringMatching(/bucket/i) }]);
  store.queue('q').push(1);
  expect(await store.close({ timeoutMs: 300 })).toMatchObject({ remaining: 1, handedOff: 0 });
});
