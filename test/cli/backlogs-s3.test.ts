import { s3 } from 'spillway/handoff';
import { afterAll, expect, test } from 'vitest';
import { handOver, namesIn } from '../handoff/support.js';
import { startRedis } from '../support/redis.js';
import { startS3 } from '../support/s3.js';
import { range, tempFolder } from '../support/store.js';
import { spillway, spillwayJson } from './support.js';

const [server, redis] = await Promise.all([startS3(), startRedis({ persist: false })]);
afterAll(() => Promise.all([server.dispose(), redis.dispose()]));

const command = (...args) => spillwayJson(args, { env: server.env });
const drain = (url) =>
  command('drain', tempFolder(), 'q', '--create', '--handoff', url, '--to', redis.url, '--rpush', 'q');

test('a backlog in a bucket is listed and drained', async () => {
  const bucket = await server.bucket();
  const place = s3({ client: server.client(), bucket, prefix: 'api' });
  await handOver(place, (store) => store.queue('q').pushMany(range(100)));
  const url = `s3://${bucket}/api`;
  expect(await command('backlogs', url)).toMatchObject({ code: 0, backlogs: [{ state: 'waiting', messages: 100 }] });
  expect(await drain(url)).toMatchObject({ code: 0, remaining: 0 });
  expect(await redis.client().lrange('q', 0, -1)).toEqual(range(100).map(String));
  expect(await namesIn(place)).toEqual([]);
});

test('a bucket that is not there does not pass for an empty one', async () => {
  const args = ['take', tempFolder(), 's3://no-such-bucket', '--create', '--give-up-ms', '0'];
  const { code, stderr } = await spillway(args, { env: server.env });
  expect([code, stderr]).toEqual([1, expect.stringMatching(/bucket does not exist.*Gave up/s)]);
});
