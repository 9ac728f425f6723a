import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { rabbitmq } from 'spillway/rabbitmq';
import { redisList, redisSortedSet } from 'spillway/redis';
import { expect, onTestFinished, test } from 'vitest';
import { startRabbit } from '../support/rabbitmq.js';
import { startRedis } from '../support/redis.js';
import { openStore, range } from '../support/store.js';

const addresses = range(50).map((n) => `zoë.${n}@example.com`);

async function setUp(start) {
  const server = await start();
  onTestFinished(() => server.dispose());
  const { store } = await openStore();
  return { server, emails: store.queue('emails') };
}

/** Adds what the worker prints to `lines`, errors and warnings included. */
function startWorker(name, { host, port, username, password }, lines) {
  const script = fileURLToPath(new URL(`../../examples/php/${name}.php`, import.meta.url));
  const env = { ...process.env, AMQP_USER: username, AMQP_PASSWORD: password };
  const worker = spawn('php', [script, host, String(port), 'emails'], { env });
  onTestFinished(() => void worker.kill('SIGKILL'));
  for (const input of [worker.stdout, worker.stderr]) createInterface({ input }).on('line', (line) => lines.push(line));
  return lines;
}

test('a PHP worker reads a list with BRPOP, in order', async () => {
  const { server, emails } = await setUp(startRedis);
  emails.forward(redisList({ url: server.url, key: 'emails', command: 'LPUSH' }));
  for (const to of addresses) emails.push({ to });
  const lines = startWorker('list-worker', server, []);
  await expect.poll(() => lines).toEqual(addresses.map((to) => `sent to ${to}`));
});

test('two PHP workers share a sorted set, and take each message once and only when it is due', async () => {
  const { server, emails } = await setUp(startRedis);
  const score = (message) => message.dueAt / 1000;
  emails.forward(redisSortedSet({ url: server.url, key: 'emails', score, sendEarly: true }));
  const lines = [];
  for (const _ of range(2)) startWorker('delayed-worker', server, lines);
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
  const lines = startWorker('rabbitmq-worker', server, []);
  await expect.poll(() => lines.toSorted()).toEqual(addresses.map((to, n) => `sent ${ids[n]} to ${to}`));
});
