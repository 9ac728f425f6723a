import { inspect } from 'node:util';
import { Queue } from 'bullmq';
import { BlockedError, RejectedError } from 'spillway';
import { beanstalkd } from 'spillway/beanstalkd';
import { bullmq } from 'spillway/bullmq';
import { memcached } from 'spillway/memcached';
import { postgres } from 'spillway/postgres';
import { rabbitmq } from 'spillway/rabbitmq';
import { redisList } from 'spillway/redis';
import { expect, onTestFinished, test } from 'vitest';
import { Secrets } from '../../dist/destinations/secrets.js';
import { failureOf, numbered, send } from '../support/hand-made.js';
import { startListener } from '../support/listener.js';
import { openStore, statsOf } from '../support/store.js';

const SECRET = 'hunter2';
const list = (options) => redisList({ key: 'jobs', command: 'RPUSH', ...options });

/** Forwards one message until that fails, and returns all that a user can then see. */
async function reportsOf(destination) {
  const { store, events } = await openStore();
  const queue = store.queue('q');
  queue.push(1);
  queue.forward(destination);
  await expect.poll(() => events.down.length + events.blocked.length + events.dead.length).toBeGreaterThan(0);
  return inspect([events, await statsOf(store, 'q'), await queue.deadLetters()], { depth: null });
}

const THROWN = [
  new Error(`cannot read ${SECRET}`, { cause: SECRET }),
  Object.assign(new Error(), { code: `token ${SECRET}`, name: SECRET }),
  new BlockedError(SECRET),
  SECRET,
];

test.each([
  ['redisList', (connection) => list({ connection })],
  ['rabbitmq', (connection) => rabbitmq({ connection, queue: 'q' })],
  ['beanstalkd', (connection) => beanstalkd({ connection, tube: 'q' })],
])('%s reports only the kind of what a connection function throws', async (call, create) => {
  for (const thrown of THROWN) {
    const error = await failureOf(
      send(
        create(() => Promise.reject(thrown)),
        numbered(0, 1),
      ),
    );
    expect(error.message).toContain(`${call}: the connection function threw`);
    expect(inspect(error, { depth: null, showHidden: true })).not.toContain(SECRET);
  }
  const reports = await reportsOf(create(() => JSON.parse(SECRET)));
  expect(reports).toContain('threw SyntaxError');
  expect(reports).not.toContain(SECRET);
});

test.each([
  ['postgres', (connection) => postgres({ connection, table: 'jobs' })],
  ['memcached', (connection) => memcached({ connection, key: 'jobs' })],
])('%s does not quote a password that is given as a number', async (_, create) => {
  const reports = await reportsOf(create(() => ({ password: 918273 })));
  expect(reports).toContain('not the given number');
  expect(reports).not.toContain('918273');
});

function bullmqTo(connection) {
  const queue = new Queue('q', { connection }).on('error', () => {});
  onTestFinished(() => void queue.disconnect().catch(() => {}));
  return bullmq(queue);
}

test.each([
  ['in a URL', ({ host, port }) => list({ url: `redis://app:${SECRET}@${host}:${port}` })],
  ['from a function', (at) => list({ connection: async () => ({ ...at, password: `${SECRET}\n` }) })],
  ['of a Cluster', (at) => list({ connection: { cluster: [at], redisOptions: { password: SECRET } } })],
  ['of a Sentinel', (at) => list({ connection: { sentinels: [at], name: 'main', sentinelPassword: SECRET } })],
  ['of a BullMQ queue', (at) => bullmqTo({ ...at, password: SECRET, retryStrategy: () => 50 })],
  ['in the URL of a BullMQ queue', ({ host, port }) => bullmqTo({ url: `redis://:${SECRET}@${host}:${port}` })],
])('a password %s is hidden where the server echoes it', async (_, create) => {
  let said = '';
  const { host, port } = await startListener((commands) => {
    said ||= commands.replace(/\s+/g, ' ');
    return `-ERR you said ${said}\r\n`.repeat(commands.match(/^\*\d/gm).length);
  });
  const reports = await reportsOf(create({ host, port }));
  expect(reports).toMatch(/you said .*\*\*\*/);
  expect(reports).not.toContain(SECRET);
});

test("a dead letter does not hold the destination's password", async () => {
  const encode = () => {
    throw new Error(`cannot sign with ${SECRET}`);
  };
  const reports = await reportsOf(list({ url: `redis://:${SECRET}@127.0.0.1:1`, encode }));
  expect(reports).toContain('cannot sign with ***');
  expect(reports).not.toContain(SECRET);
});

const TEXT = `POST https://app:${SECRET}@host/in?api_key=${SECRET}&n=1 with Bearer ${SECRET} {"password": "${SECRET}"}`;

test.each([
  ['an outage', () => Promise.reject(new Error(TEXT))],
  ['a refusal', async ([{ id }]) => Promise.reject(new RejectedError([id], new Map([[id, TEXT]])))],
  ['a wait', (_, { blocked }) => new Promise(() => blocked(TEXT))],
])("what looks like a credential is hidden in %s of the user's own destination", async (_, send) => {
  const reports = await reportsOf({ send });
  expect(reports).toContain('POST https://***@host/in?api_key=***&n=1 with Bearer *** {"password": ***}');
  expect(reports).not.toContain(SECRET);
});

test("a password is hidden where a bug's stack is cut short", async () => {
  const text = `${'x'.repeat(1965)} https://app:${SECRET}${SECRET}@host`;
  const reports = await reportsOf({ send: () => Promise.reject(new TypeError(text)) });
  expect(reports).toContain('https://***@host');
  expect(reports).not.toContain(SECRET);
});

test('a secret is known in its escaped forms, and a short one does not spoil other words', () => {
  const secrets = new Secrets();
  secrets.learn({ url: 'amqp://app:p%40ss%22word@host', tls: { passphrase: 'on' }, username: 'app' });
  const text = `app: p@ss"word p%40ss%22word p@ss\\"word ${btoa('p@ss"word')} on connection`;
  expect(secrets.hide(text)).toBe('app: *** *** *** *** *** connection');
});
