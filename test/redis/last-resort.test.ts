import { expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { tempFolder } from '../support/store.js';
import { proxyTo, upRedis } from './support.js';

const EXAMPLE = new URL('../../build/examples/last-resort.js', import.meta.url);

test('the last-resort example loses nothing, and repeats a message whose reply was lost', async () => {
  const server = await upRedis();
  const client = server.client();
  const proxy = await proxyTo(server);
  const env = { REDIS_URL: proxy.url, OUTBOX: tempFolder() };
  const { child, lines, ended } = startScript(EXAMPLE, {}, { env });
  const enqueue = async (body) => {
    const before = lines.length;
    child.stdin.write(`${body}\n`);
    await expect.poll(() => lines.length).toBe(before + 1);
    return lines.at(-1);
  };

  expect(await enqueue('healthy')).toBe('direct');
  proxy.swallowReplies();
  expect(await enqueue('reply lost')).toBe('stored');
  proxy.refuse();
  expect(await enqueue('outage')).toBe('stored');
  proxy.restore();
  await expect.poll(() => client.lrange('emails', 0, -1)).toEqual(['healthy', 'reply lost', 'reply lost', 'outage']);

  child.stdin.end();
  expect(await ended).toEqual({ code: 0, signal: null });
  expect(lines.at(-1)).toBe('0 left for the next run');
});
