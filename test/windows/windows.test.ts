/** What only Windows does. These run there, and under Wine through `npm run test:windows`. */
import { once } from 'node:events';
import { readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { Worker } from 'node:worker_threads';
import { expect, onTestFinished, test } from 'vitest';
import { deferred } from '../../dist/base/waiting.js';
import { currentBoot } from '../../dist/platform/boot.js';
import { hasMissedDeadline } from '../../dist/platform/child-process.js';
import { Endpoint } from '../../dist/platform/endpoint.js';
import { isOutOfSpace } from '../../dist/platform/errno.js';
import { libc } from '../../dist/platform/libc.js';
import { isHeld, tryHold } from '../../dist/platform/lock.js';
import { control, PEER, storedIn, unowned } from '../process/support.js';
import { startScript } from '../support/script.js';
import { openStore, tempFolder } from '../support/store.js';

const pipeOf = (bytes) => `\\\\.\\pipe\\spillway-${bytes.toString('hex', 0, 16)}`;

async function listening(accept) {
  const [endpoint, server] = [new Endpoint(tempFolder()), createServer()];
  onTestFinished(() => server.close() && endpoint.close());
  await endpoint.listen(server, accept);
  return endpoint;
}

test("a client that lacks the folder's secret is told nothing", async () => {
  const accepted = [];
  const endpoint = await listening((socket) => accepted.push(socket));
  const socket = connect(pipeOf(readFileSync(endpoint.path)));
  socket.write(Buffer.alloc(64));
  expect([(await buffer(socket)).length, accepted]).toEqual([0, []]);
});

test('a listener that lacks it is not believed, and a name that no engine holds is not tried', async () => {
  const endpoint = new Endpoint(tempFolder());
  const bytes = Buffer.from(crypto.getRandomValues(new Uint8Array(48)));
  writeFileSync(endpoint.path, bytes);
  const heard = [];
  let connectionCount = 0;
  const server = createServer((socket) => {
    connectionCount++;
    socket
      .on('error', () => {})
      .resume()
      .write(Buffer.alloc(64));
  });
  onTestFinished(() => void server.close());
  await once(server.listen(pipeOf(bytes)), 'listening');
  const attempt = () =>
    once(endpoint.connect({ buffer: Buffer.alloc(99), callback: (size) => heard.push(size) }), 'close');
  await attempt();
  const lock = tryHold(endpoint.path);
  onTestFinished(() => lock.close());
  await attempt();
  expect([connectionCount, heard]).toEqual([1, []]);
});

const security = libc({ read: 'int GetFileSecurityW(str16, uint32_t, void *, uint32_t, void *)' }, 'advapi32.dll');

/** Each entry's kind, rights and user, in hex. */
function accessListOf(path) {
  const bytes = Buffer.alloc(2 ** 17);
  expect(security().read(path, 4, bytes, bytes.length, Buffer.alloc(4))).not.toBe(0);
  const list = bytes.readUInt32LE(16);
  const entries = [];
  for (let at = list + 8; list > 0 && entries.length < bytes.readUInt16LE(list + 4); at += bytes.readUInt16LE(at + 2))
    entries.push(`${bytes[at]} ${bytes.toString('hex', at + 4, at + bytes.readUInt16LE(at + 2))}`);
  return entries;
}

test("the pipe is open to those who may use the folder's files, whoever started its engine", async () => {
  const endpoint = await listening(() => {});
  const list = accessListOf(endpoint.path);
  expect(list).not.toEqual([]);
  expect(accessListOf(pipeOf(readFileSync(endpoint.path)))).toEqual(list);
});

test('small writes go out without the event loop', async () => {
  const endpoint = await listening((socket) => socket.resume().write('welcome'));
  const welcome = deferred();
  const socket = endpoint.connect({ buffer: Buffer.alloc(99), callback: welcome.resolve });
  await welcome.promise;
  onTestFinished(() => void socket.destroy());
  for (const word of ['one', 'two', 'three']) socket.write(word);
  expect([socket.writableLength, socket._handle.bytesWritten]).toEqual([0, 16 + 11]);
});

test.each([true, false])(
  'a terminated worker leaves no lock or view (descriptors tracked: %s)',
  async (trackUnmanagedFds) => {
    const path = tempFolder();
    const thread = new Worker(PEER, { execArgv: [], trackUnmanagedFds });
    const worker = await control(thread, () => thread.terminate()).open({ path });
    const lane = join(path, 'lanes', '0.lane');
    expect(isHeld(lane)).toBe(true);
    expect(() => rmSync(lane)).toThrow();
    await worker.kill();
    await unowned(path);
    expect(isHeld(lane)).toBe(false);
    await expect.poll(() => rmSync(join(path, 'ring'))).toBeUndefined();
  },
);

test('the data file is replaced by a small one after a drain', async () => {
  const { store, path, events } = await openStore();
  const queue = store.queue('q', { codec: 'raw' });
  for (let count = 0; count < 240; count++) queue.push('.'.repeat(100_000));
  await store.flush();
  const sizeBytes = () => statSync(join(path, 'data.mdb')).size;
  expect(sizeBytes()).toBeGreaterThan(24e6);
  await queue.purge({ state: 'waiting' });
  queue.push('kept');
  await expect.poll(sizeBytes).toBeLessThan(8e6);
  queue.push('later');
  await store.close();
  expect([await storedIn(path), events.error]).toEqual([['kept', 'later'], []]);
});

test('a data file that is garbage is salvaged, and kept', async () => {
  const path = tempFolder();
  await storedIn(path);
  writeFileSync(join(path, 'data.mdb'), Buffer.alloc(2 ** 18, 7));
  const { store, events } = await openStore({ path });
  store.queue('q').push(1);
  await store.flush();
  expect(events.error).toMatchObject([{ code: 'ERR_DAMAGED', message: expect.stringContaining('A copy is kept') }]);
});

test('a process that stands still is ended at its deadline, as last renewed', async () => {
  const script = startScript(`
    import { renewDeadline } from './dist/platform/child-process.js';
    renewDeadline(600_000);
    renewDeadline(100);
    for (;;);`);
  const { code } = await script.ended;
  expect(hasMissedDeadline({ exitCode: code }), script.stderr).toBe(true);
});

test("LMDB's number for a full disk is known, and an error without a code is not taken for it", () => {
  expect([{ code: 112 }, { code: 2 }, new Error('other')].map(isOutOfSpace)).toEqual([true, false, false]);
});

test('a start of the machine has a name', () => {
  expect(currentBoot()).toMatch(/^[0-9a-f]{8}$/);
});
