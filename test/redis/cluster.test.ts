import fc from 'fast-check';
import { redisList } from 'spillway/redis';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { failureOf } from '../support/hand-made.js';
import { freePort } from '../support/ports.js';
import { reserveRedis } from '../support/redis.js';
import { downRedis, numbersIn, proxyTo, sender } from './support.js';

const PASSWORD = 'cluster-secret';
const nodes = [];

async function addNode() {
  const busPort = await freePort();
  const config = [
    'cluster-enabled yes',
    `cluster-port ${busPort}`,
    'cluster-node-timeout 2000',
    'cluster-replica-validity-factor 0',
    'repl-diskless-sync-delay 0',
    `requirepass ${PASSWORD}`,
    `masterauth ${PASSWORD}`,
  ];
  const server = await reserveRedis({ persist: false, config });
  const client = server.client({ password: PASSWORD });
  const node = { server, client, id: '', address: { host: server.host, port: server.port } };
  nodes.push(node);
  await server.start();
  node.id = await client.cluster('MYID');
  await client.cluster('SET-CONFIG-EPOCH', nodes.length);
  await nodes[0].client.call('CLUSTER', 'MEET', server.host, server.port, busPort);
  return node;
}

async function settled() {
  for (const { client } of nodes) {
    await expect.poll(() => client.cluster('INFO')).toMatch(/cluster_state:ok/);
    for (const { id } of nodes) await expect.poll(() => client.cluster('NODES')).toContain(id);
  }
}

beforeAll(async () => {
  for (const slots of [
    [0, 5460],
    [5461, 10_922],
    [10_923, 16_383],
  ]) {
    await (await addNode()).client.call('CLUSTER', 'ADDSLOTSRANGE', ...slots);
  }
});
afterAll(() => Promise.all(nodes.map(({ server }) => server.dispose())));

function list(key, { cluster = [nodes[0].address], natMap = undefined, keyPrefix = '', ...options } = {}) {
  const connection = { cluster, natMap, redisOptions: { password: PASSWORD, keyPrefix } };
  return redisList({ key, command: 'RPUSH', connection, ...options });
}

async function ownerOf(key) {
  const slot = await nodes[0].client.cluster('KEYSLOT', key);
  return nodes[slot <= 5460 ? 0 : slot <= 10_922 ? 1 : 2];
}

test('any key gets its batch once, whatever its braces and prefix', async () => {
  await settled();
  const key = fc.string({ unit: fc.constantFrom('{', '}', 'a', 'é', '😀'), minLength: 1, maxLength: 6 });
  const property = fc.asyncProperty(key, fc.constantFrom('', 'app:', '{app}'), async (name, keyPrefix) => {
    const send = sender(list(name, { keyPrefix }));
    await send([1], { number: 0 });
    await send([1], { number: 0 });
    const { client } = await ownerOf(keyPrefix + name);
    expect(await client.lpop(keyPrefix + name, 10)).toEqual(['1']);
  });
  const examples = ['jobs', '{a}b', 'a{}b', '{}{a}', 'a{b', 'a}b', '}{a}', '{{a}}'].map((name) => [name, '']);
  await fc.assert(property, { seed: 1, numRuns: 40, examples });
});

test('a plain url to a Cluster node says what to do', async () => {
  await settled();
  const destination = redisList({
    key: 'jobs',
    command: 'RPUSH',
    url: nodes[0].server.url,
    connection: { password: PASSWORD },
  });
  const error = await failureOf(sender(destination)([1]));
  expect(error).toMatchObject({ code: 'ERR_BLOCKED', nothingSent: true, message: expect.stringMatching(/cluster: /) });
});

test('passes over seeds that are down or silent, and follows natMap', async () => {
  await settled();
  const { server, client } = await ownerOf('mapped');
  const [down, silent, gateway] = [await downRedis(), await proxyTo(server), await proxyTo(server)];
  silent.stall();
  const [first, second, mapped] = [down, silent, gateway].map(({ host, port }) => ({ host, port }));
  const natMap = { [`${server.host}:${server.port}`]: mapped };
  await sender(list('mapped', { cluster: [first, second, nodes[0].address], natMap }))([1]);
  expect(await numbersIn(client, 'mapped')).toEqual([1]);
  expect(gateway.accepted).toBe(1);
});

test('waits while its slot moves, and its mark moves too', async () => {
  await settled();
  const from = await ownerOf('moving');
  const to = nodes.find((node) => node !== from);
  const slot = await from.client.cluster('KEYSLOT', 'moving');
  const send = sender(list('moving'));
  await send([1], { number: 0 });

  await to.client.cluster('SETSLOT', slot, 'IMPORTING', from.id);
  await from.client.cluster('SETSLOT', slot, 'MIGRATING', to.id);
  for (const key of await from.client.cluster('GETKEYSINSLOT', slot, 10)) {
    await from.client.migrate(to.address.host, to.address.port, key, 0, 5000, 'AUTH', PASSWORD);
    expect(await failureOf(send([1], { number: 0 }))).toMatchObject({ code: 'ERR_UNREACHABLE', nothingSent: true });
  }
  for (const { client } of [to, ...nodes]) await client.cluster('SETSLOT', slot, 'NODE', to.id);

  await send([1], { number: 0 });
  await send([2], { number: 1 });
  expect(await numbersIn(to.client, 'moving')).toEqual([1, 2]);
});

test('follows a failover after its only seed, the master, is killed', async () => {
  const master = await ownerOf('failing');
  const replica = await addNode();
  await settled();
  await replica.client.cluster('REPLICATE', master.id);
  for (const { client } of nodes) {
    await expect.poll(() => client.cluster('NODES')).toMatch(new RegExp(`slave ${master.id}`));
  }
  await expect.poll(() => master.client.info('replication')).toMatch(/state=online/);
  await expect.poll(() => sender(list('failing', { waitForReplicas: 1 }))([1], { epoch: 'ab' })).toBeUndefined();
  const send = sender(list('failing', { cluster: [master.address] }));
  await send([1], { epoch: 'ab', number: 0 });

  await master.server.kill();
  await expect.poll(() => send([1], { epoch: 'ab', number: 0 }), { timeout: 40_000 }).toBeUndefined();
  await send([2], { epoch: 'ab', number: 1 });
  expect(await numbersIn(replica.client, 'failing')).toEqual([1, 2]);
});
