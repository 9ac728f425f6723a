import { fileURLToPath } from 'node:url';
import { memcached } from 'spillway/memcached';
import { rabbitmq } from 'spillway/rabbitmq';
import { redisList, redisSortedSet } from 'spillway/redis';
import { expect, onTestFinished, test } from 'vitest';
import { startMemcached } from '../support/memcached.js';
import { startRabbit } from '../support/rabbitmq.js';
import { startRedis } from '../support/redis.js';
import { openStore, range } from '../support/store.js';
import { startWorker } from '../support/worker.js';

const addresses = range(50).map((n) => `zoë.${n}@example.com`);

async function setUp(start) {
  const server = await start();
  onTestFinished(() => server.dispose());
  const { store } = await openStore();
  return { server, emails: store.queue('emails') };
}

function startPhp(name, { host, port, username, password }, lines) {
  const script = fileURLToPath(new URL(`../../examples/php/${name}.php`, import.meta.url));
  const env = { AMQP_USER: username, AMQP_PASSWORD: password };
  return startWorker('php', [script, host, String(port), 'emails'], { env, lines });
}

test('a PHP worker reads a list with BRPOP, in order', async () => {
  const { server, emails } = await setUp(startRedis);
  emails.forward(redisList({ url: server.url, key: 'emails', command: 'LPUSH' }));
  for (const to of addresses) emails.push({ to });
  const lines = startPhp('list-worker', server, []);
  await expect.poll(() => lines).toEqual(addresses.map((to) => `sent to ${to}`));
});

test('two PHP workers share a sorted set, and take each message once and only when it is due', async () => {
  const { server, emails } = await setUp(startRedis);
  const score = (message) => message.dueAt / 1000;
  emails.forward(redisSortedSet({ url: server.url, key: 'emails', score, sendEarly: true }));
  const lines = [];
  for (const _ of range(2)) startPhp('delayed-worker', server, lines);
  const pushedAt = Date.now();
  emails.push({ to: 'tomorrow' }, { delayMs: 86_400_000 });
  for (const to of [...addresses, ...addresses]) emails.push({ to }, { delayMs: 1000 });
  await emails.onEmpty();

  await expect.poll(() => lines.length).toBeGreaterThan(0);
  expect(Date.now()).toBeGreaterThanOrEqual(pushedAt + 1000);
  await expect.poll(() => lines.toSorted()).toEqual([...addresses, ...addresses].map((to) => `sent to ${to}`).sort());
  expect(await server.client().zcard('emails')).toBe(1);
});

test('a PHP worker declares a RabbitMQ queue late, and gets what waited for it', async () => {
  const { server, emails } = await setUp(startRabbit);
  emails.forward(rabbitmq({ url: server.url, queue: 'emails' }));
  const ids = addresses.map((to) =>
    emails.push({ to }, { name: 'welcome', headers: { n: 1, big: 2 ** 40, ok: true } }),
  );
  const lines = startPhp('rabbitmq-worker', server, []);
  await expect.poll(() => lines.toSorted()).toEqual(addresses.map((to, n) => `sent ${ids[n]} to ${to}`));
});

test('two PHP workers share a memcached queue while it is filled, and take each message once', async () => {
  const { server, emails } = await setUp(startMemcached);
  const lines = [];
  for (const _ of range(2)) startPhp('memcached-worker', server, lines);
  emails.forward(memcached({ url: server.url, key: 'emails' }), { batchSize: 7, maxPerSecond: 2000 });
  const many = range(2000).map((n) => `zoë.${n}@example.com`);
  for (const to of many) emails.push({ to });
  await expect.poll(() => lines.length).toBe(many.length);
  expect(lines.toSorted()).toEqual(many.map((to) => `sent to ${to}`).sort());
});
