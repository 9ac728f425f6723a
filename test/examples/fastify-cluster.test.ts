import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { freePort, LOOPBACK } from '../support/ports.js';
import { reserveRedis } from '../support/redis.js';
import { startScript } from '../support/script.js';
import { range, tempFolder } from '../support/store.js';

const EXAMPLE = new URL('../../build/examples/fastify-cluster.js', import.meta.url);

async function startService(settings) {
  const port = await freePort();
  const script = startScript(EXAMPLE, {}, { env: { PORT: String(port), ...settings } });
  const workers = () => script.lines.flatMap((line) => line.match(/^worker (\d+) is listening/)?.[1] ?? []).map(Number);
  await expect.poll(() => workers().length, { timeout: 40_000 }).toBe(2);
  /** A connection each, so that requests reach every worker. */
  const call = (path, body) =>
    new Promise((resolve, reject) => {
      const headers = { 'content-type': 'application/json' };
      request({ host: LOOPBACK, port, path, method: body ? 'POST' : 'GET', headers, agent: false }, async (response) =>
        resolve({ status: response.statusCode, body: await text(response) }),
      )
        .on('error', reject)
        .end(JSON.stringify(body));
    });
  return { script, workers, call, signUp: async (n) => (await call('/signup', { email: `${n}@example.com` })).status };
}

async function settings() {
  const redis = await reserveRedis();
  onTestFinished(() => redis.dispose());
  return { redis, env: { REDIS_URL: redis.url, STORE_PATH: tempFolder() } };
}

test('signups outlast an outage, killed workers and a shutdown, and reach Redis once and in order', async () => {
  const { redis, env } = await settings();
  const first = await startService(env);
  for (const n of range(20)) expect(await first.signUp(n)).toBe(202);
  expect((await first.call('/ready')).status).toBe(200);
  await expect
    .poll(async () => (await first.call('/metrics')).body)
    .toContain('spillway_fallback_active{queue="emails"} 1');

  for (const pid of first.workers()) process.kill(pid, 'SIGKILL');
  await expect.poll(() => first.workers().length).toBe(4);
  for (const n of range(20, 20)) expect(await first.signUp(n)).toBe(202);
  first.script.child.kill('SIGTERM');
  expect(await first.script.ended).toEqual({ code: 0, signal: null });
  expect(first.script.lines.filter((line) => line.endsWith('40 messages are kept'))).toHaveLength(2);

  await redis.start();
  await startService(env);
  const client = redis.client();
  await expect.poll(() => client.lrange('emails', 0, -1)).toEqual(range(40).map((n) => `{"to":"${n}@example.com"}`));
}, 120_000);

test('a full store fails the readiness probe and answers 503, until it has drained', async () => {
  const { redis, env } = await settings();
  const service = await startService({ ...env, STORE_MAX_BYTES: '1024' });
  await expect.poll(() => service.signUp(0), { interval: 1 }).toBe(503);
  await expect
    .poll(() => service.call('/ready'))
    .toMatchObject({ status: 503, body: expect.stringContaining('maxBytes') });
  await redis.start();
  await expect.poll(() => service.signUp(0)).toBe(202);
  await expect.poll(() => service.call('/ready')).toMatchObject({ status: 200 });
});
