import { redisList } from 'spillway/redis';
import { expect, test } from 'vitest';
import { parseUrl } from '../../dist/destinations/redis/address.js';
import { abandoned, spillway } from '../cli/support.js';
import { makeCertificates } from '../support/certificates.js';
import { failureOf } from '../support/hand-made.js';
import { isTlsHandshake, startListener } from '../support/listener.js';
import { freePort, LOOPBACK } from '../support/ports.js';
import { tempFolder } from '../support/store.js';
import { numbersIn, sender, upRedis } from './support.js';

const password = 'hunter2secret';
const list = (options) => redisList({ key: 'jobs', command: 'RPUSH', ...options });

/** `secure` is its TLS port. The plain one is for the test's own client. */
async function tlsRedis({ caFile, certFile, keyFile }, config = [], args = []) {
  const port = await freePort();
  const files = [`tls-cert-file ${certFile}`, `tls-key-file ${keyFile}`, `tls-ca-cert-file ${caFile}`];
  const tls = [`tls-port ${port}`, ...files, 'tls-auth-clients no', 'tls-replication yes'];
  const server = await upRedis({ persist: false, config: [...tls, ...config], args });
  return Object.assign(server, { secure: { host: LOOPBACK, port } });
}

test('a private CA works, and without it the forwarder is blocked', async () => {
  const certificates = makeCertificates(tempFolder());
  const server = await tlsRedis(certificates);
  const url = `rediss://${LOOPBACK}:${server.secure.port}`;
  const error = await failureOf(sender(list({ url, connection: { tls: undefined } }))([1]));
  expect(error).toMatchObject({ code: 'ERR_BLOCKED', nothingSent: true, message: expect.stringMatching(/tls\.ca/) });
  await sender(list({ url, connection: { tls: { ca: certificates.ca } } }))([2]);
  expect(await numbersIn(server.client())).toEqual([2]);
});

test('Sentinel: the master gets TLS, and so does a Sentinel that gets a password', async () => {
  const certificates = makeCertificates(tempFolder());
  const master = await tlsRedis(certificates, [`requirepass ${password}`]);
  const watching = [`sentinel monitor main ${LOOPBACK} ${master.secure.port} 1`, `sentinel auth-pass main ${password}`];
  const guarded = await tlsRedis(certificates, [...watching, 'requirepass watcher'], ['--sentinel']);
  const open = await tlsRedis(certificates, watching, ['--sentinel']);
  const url = `rediss://:${password}@${LOOPBACK}:1`;
  const tls = { ca: certificates.ca };
  const plain = ({ host, port }) => [{ host, port }];
  const connections = [
    { tls, sentinels: plain(open) },
    { tls, sentinels: plain(open), enableTLSForSentinelMode: false },
    { tls, sentinels: [guarded.secure], sentinelPassword: 'watcher' },
    { tls, sentinels: plain(guarded), sentinelPassword: 'watcher', sentinelTLS: false },
    { tls, sentinels: [open.secure], sentinelTLS: tls },
  ];
  for (const [n, connection] of connections.entries()) {
    await sender(list({ url, connection: { ...connection, name: 'main' } }))([n]);
  }
  const sentinelsOnly = { sentinels: [open.secure], name: 'main', sentinelTLS: tls, enableTLSForSentinelMode: true };
  await sender(list({ connection: { ...sentinelsOnly, password } }))([5]);
  expect(await numbersIn(master.client({ password }))).toEqual([0, 1, 2, 3, 4, 5]);
});

test('Cluster: the lookup and the master both get TLS', async () => {
  const certificates = makeCertificates(tempFolder());
  const config = ['cluster-enabled yes', 'tls-cluster yes', `cluster-port ${await freePort()}`];
  const node = await tlsRedis(certificates, config);
  const admin = node.client();
  await admin.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
  await expect.poll(() => admin.cluster('INFO')).toMatch(/cluster_state:ok/);
  const connection = { cluster: [{ ...node.secure, tls: undefined }], redisOptions: { tls: { ca: certificates.ca } } };
  await sender(list({ url: `rediss://${LOOPBACK}:1`, connection }))([1]);
  expect(await numbersIn(admin)).toEqual([1]);
});

const secureUrl = ({ host, port }) => `rediss://:${password}@${host}:${port}`;

test.each([
  ['tls: false', (at) => ({ url: secureUrl(at), connection: { tls: false } })],
  ['tls: null, from a function', (at) => ({ url: secureUrl(at), connection: () => ({ tls: null }) })],
  ['an empty tls in the URL', (at) => ({ url: `${secureUrl(at)}?tls=` })],
  ['another address', (at) => ({ url: secureUrl({ ...at, port: 1 }), connection: at })],
  ['a plain URL with tls: true', (at) => ({ url: `redis://${at.host}:${at.port}`, connection: { tls: true } })],
  ['a Cluster', (at) => ({ url: secureUrl(at), connection: { cluster: [at], redisOptions: { tls: false } } })],
  ['a Sentinel', (at) => ({ url: secureUrl(at), connection: { sentinels: [at], name: 'a', sentinelPassword: 'b' } })],
])('TLS that was asked for is not undone by %s', async (_, options) => {
  const { heard, ...at } = await startListener();
  await failureOf(sender(list(options(at)))([1]));
  expect(heard.map(isTlsHandshake)).toEqual([true]);
});

test.each([
  [{ url: `REDISS://${LOOPBACK}:1` }],
  [{ url: `redis://${LOOPBACK}:1?ssl=true` }],
  [{ connection: { host: LOOPBACK, port: 1, url: `rediss://${LOOPBACK}:1` } }],
  [{ connection: { host: LOOPBACK, port: 1, socket: { tls: true } } }],
  [{ connection: { cluster: [{ host: LOOPBACK, port: 1, tls: {} }] } }],
  [{ connection: { sentinels: [{ host: LOOPBACK, port: 1, tls: {} }], name: 'main' } }],
])('a request for TLS that the client would ignore is refused: %j', (options) => {
  expect(() => list(options)).toThrow(expect.objectContaining({ code: 'ERR_INVALID_OPTION' }));
});

test.each(['--rpush', '--bullmq'])('spillway drain %s keeps to TLS, and shows no password', async (target) => {
  const { heard, ...at } = await startListener();
  const path = await abandoned((store) => store.queue('q').push(1));
  const drain = (url) => spillway(['drain', path, 'q', '--to', url, target, 'jobs', '--give-up-ms', '0']);
  const outputs = [await drain(`${secureUrl(at)}?tls=`), await drain(`rediss://${at.host}:${at.port}/${password}@a`)];
  expect(new Set(heard.map(isTlsHandshake))).toEqual(new Set([true]));
  expect(outputs[1].stderr).toContain('url cannot be parsed');
  expect(JSON.stringify(outputs)).not.toContain(password);
});

test("a URL brings none of the client's defaults", () => {
  expect(parseUrl('test', 'redis://localhost/2?family=6')).toEqual({ host: 'localhost', port: 6379, db: 2, family: 6 });
});
