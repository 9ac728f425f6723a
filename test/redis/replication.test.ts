import { setTimeout as sleep } from 'node:timers/promises';
import { redisList } from 'spillway/redis';
import { expect, test } from 'vitest';
import { failureOf } from '../support/hand-made.js';
import { range } from '../support/store.js';
import { downRedis, expectToEndByItself, numbersIn, proxyTo, sender, upRedis } from './support.js';

const list = (options) => redisList({ key: 'jobs', command: 'RPUSH', ...options });
const FAST_SYNC = ['--repl-diskless-sync-delay', '0'];

async function replicaOf(master) {
  const replica = await upRedis({
    persist: false,
    config: [`replicaof ${master.host} ${master.port}`],
    args: FAST_SYNC,
  });
  const client = replica.client();
  await expect.poll(() => client.info('replication')).toMatch(/master_link_status:up/);
  return replica;
}

async function startSentinelGroup() {
  const master = await upRedis({ persist: false, args: FAST_SYNC });
  const replica = await replicaOf(master);
  const config = [
    `sentinel monitor main ${master.host} ${master.port} 1`,
    'sentinel down-after-milliseconds main 2000',
    'sentinel failover-timeout main 5000',
  ];
  const sentinel = await upRedis({ persist: false, config, args: ['--sentinel'] });
  const admin = sentinel.client();
  await expect.poll(async () => (await admin.call('SENTINEL', 'REPLICAS', 'main')).flat()).toContain('ok');
  const connection = { sentinels: [{ host: sentinel.host, port: sentinel.port }], name: 'main' };
  return { master, replica, admin, connection };
}

/** Sends 0, 1, 2 and so on as the forwarder does, each until it is confirmed. Resolves to how many were. */
async function sendUntil(send, isDone) {
  let number = 0;
  for (let confirmed = false; !(confirmed && (await isDone())); await sleep(10)) {
    confirmed = await send([number], { number }).then(
      () => true,
      () => false,
    );
    if (confirmed) number++;
  }
  return number;
}

test('a batch that no replica has confirmed is unconfirmed, also when it is skipped as a repeat', async () => {
  const master = await upRedis({ persist: false, args: FAST_SYNC });
  const link = await proxyTo(master);
  const replica = await replicaOf(link);
  const send = sender(list({ url: master.url, waitForReplicas: 1 }));
  await expect.poll(() => send([1], { number: 0 })).toBeUndefined();
  link.stall();
  for (const _ of range(2)) {
    const error = await failureOf(send([2], { number: 1 }));
    expect(error).toMatchObject({ nothingSent: false, message: expect.stringMatching(/0 of 1 Redis replicas/) });
  }
  link.restore();
  await send([2], { number: 1 });
  expect(await numbersIn(replica.client())).toEqual([1, 2]);
});

test('a refused WAIT does not pass for nothing sent', async () => {
  const server = await upRedis();
  await server.client().acl('SETUSER', 'default', '-wait');
  const error = await failureOf(sender(list({ url: server.url, waitForReplicas: 1 }))([1]));
  expect(error).toMatchObject({ code: 'ERR_BLOCKED', nothingSent: false });
});

test('Sentinel: with waitForReplicas, a failover by hand loses and repeats nothing', async () => {
  const { replica, admin, connection } = await startSentinelGroup();
  const promoted = replica.client();
  let sincePromotion = 0;
  const sending = sendUntil(
    sender(list({ connection, waitForReplicas: 1 })),
    async () => (await isMaster(promoted)) && ++sincePromotion > 5,
  );
  await expect.poll(() => promoted.llen('jobs')).toBeGreaterThan(5);
  await expect.poll(() => admin.call('SENTINEL', 'FAILOVER', 'main')).toBe('OK');
  const count = await sending;
  expect(await numbersIn(promoted)).toEqual(range(count));
});

test('Sentinel: leaves a deposed master that still takes writes', async () => {
  const { master, replica, admin, connection } = await startSentinelGroup();
  const [deposed, promoted] = [master.client(), replica.client()];
  // Sentinel then cannot demote it, so only the announcement can move us.
  await deposed.acl('SETUSER', 'default', '-slaveof', '-replicaof', '-client|kill');
  let done = false;
  const sending = sendUntil(sender(list({ connection })), () => done);
  await expect.poll(() => promoted.llen('jobs')).toBeGreaterThan(5);
  await expect.poll(() => admin.call('SENTINEL', 'FAILOVER', 'main')).toBe('OK');
  await expect.poll(() => isMaster(promoted)).toBe(true);
  const atPromotion = await promoted.llen('jobs');
  await expect.poll(() => promoted.llen('jobs')).toBeGreaterThan(atPromotion + 5);
  done = true;
  await sending;
  expect(await isMaster(deposed)).toBe(true);
});

test('Sentinel: follows the failover after the master is killed, past a Sentinel that is down', async () => {
  const { master, replica, connection } = await startSentinelGroup();
  const { host, port } = await downRedis();
  connection.sentinels.unshift({ host, port });
  const promoted = replica.client();
  const sending = sendUntil(sender(list({ connection })), () => isMaster(promoted));
  await expect.poll(() => promoted.llen('jobs')).toBeGreaterThan(5);
  await master.kill();
  const count = await sending;
  const numbers = await numbersIn(promoted);
  expect(numbers.at(-1)).toBe(count - 1);
  expect(numbers).toEqual([...new Set(numbers)].sort((a, b) => a - b));
});

test('Sentinel: a destination that is left open does not keep the process alive', async () => {
  const { connection } = await startSentinelGroup();
  await expectToEndByItself(connection);
});

async function isMaster(client) {
  return (await client.role())[0] === 'master';
}
