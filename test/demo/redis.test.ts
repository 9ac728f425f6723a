import { expect, onTestFinished, test } from 'vitest';
import { startRedis } from '../support/redis.js';
import { demo, fileWith } from './support.js';

test('a file saved on Windows reaches a new Redis list once, and other keys stay as they are', async () => {
  const server = await startRedis();
  onTestFinished(() => server.dispose());
  const redis = server.client();
  await redis.set('other', 'kept');
  const { code, stdout, counts } = await demo(fileWith('\uFEFF{"a":"é"}\r\n\r\n[1.0]\r\n'), '--redis', server.url);
  expect(code).toBe(0);
  expect(counts).toEqual({ accepted: 20_000, delivered: 20_000, lost: 0, repeated: 0, altered: 0, reordered: 0 });
  const key = /spillway-demo:[\w-]+/.exec(stdout)[0];
  const entries = await redis.lrange(key, 0, -1);
  expect(entries).toHaveLength(20_000);
  expect(entries).toContain('{"n":0,"value":{"a":"é"}}');
  expect(entries).toContain('{"n":19999,"value":[1.0]}');
  expect((await redis.keys('*')).filter((each) => !each.startsWith(key))).toEqual(['other']);
  expect(await redis.get('other')).toBe('kept');
});
