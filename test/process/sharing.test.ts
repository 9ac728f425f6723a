import cluster from 'node:cluster';
import { appendFileSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { open } from 'spillway';
import { expect, onTestFinished, test } from 'vitest';
import { tryHold } from '../../dist/platform/lock.js';
import { freezeOwner } from '../support/freeze.js';
import { need } from '../support/need.js';
import { ownerPid, parentPid } from '../support/owner.js';
import { IS_LINUX, isMet } from '../support/requirements.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { control, laneCount, PEER, startPeer, valuesIn } from './support.js';

const CONTAINER = ['unshare', '--user', '--map-root-user', '--pid', '--fork', '--kill-child', '--mount-proc'];

function forkClusterWorker() {
  cluster.setupPrimary({ exec: PEER, execArgv: [] });
  const worker = cluster.fork();
  return control(worker, () => worker.process.kill('SIGKILL'));
}

function pushAndForward(self, name) {
  self.sent = [];
  self.queue.forward({ send: async (messages) => void self.sent.push(...messages.map(({ data }) => data)) });
  self.queue.pause().then(() => self.say('paused'));
  for (let index = 0; index < 100; index++) self.queue.push(`${name} ${index}`);
}

const sentBy = (peers) => Promise.all(peers.map((peer) => peer.run(({ sent }) => sent)));
const drain = (peer) => peer.run(({ queue }) => queue.resume().then(() => queue.onEmpty()));

test('four cluster workers, one through a symlink, share one owner and one forwarder, and replace both', async () => {
  const path = tempFolder();
  const link = isMet('symbolic links') ? join(tempFolder(), 'link') : path;
  if (link !== path) symlinkSync(path, link);
  let peers = await Promise.all([link, path, path, path].map((each) => forkClusterWorker().open({ path: each })));
  await peers[0].run(({ queue }) => queue.pause());
  await Promise.all(peers.map((peer, index) => peer.run(pushAndForward, index)));
  for (const peer of peers) await peer.said('paused');

  const hasStoreOpen = ({ pid }) => readFileSync(`/proc/${pid}/maps`, 'utf8').includes('data.mdb');
  if (IS_LINUX) expect([peers.filter(hasStoreOpen), hasStoreOpen({ pid: ownerPid(path) })]).toEqual([[], true]);
  for (const peer of peers) expect((await peer.run(({ store }) => store.stats())).queues.q.waiting).toBe(400);
  await drain(peers[0]);
  const sent = await sentBy(peers);
  expect(sent.map(({ length }) => length).sort()).toEqual([0, 0, 0, 400]);

  const victims = peers.filter(({ pid }, index) => pid === parentPid(ownerPid(path)) || sent[index].length > 0);
  await Promise.all(victims.map((peer) => peer.kill()));
  peers = [...peers.filter((peer) => !victims.includes(peer)), await forkClusterWorker().open({ path })];
  await peers.at(-1).run(pushAndForward, 'new');
  await peers.at(-1).said('paused');
  await drain(peers[0]);
  expect((await sentBy(peers)).filter(({ length }) => length > 0)).toEqual([range(100).map((index) => `new ${index}`)]);
  expect(laneCount(path)).toBeLessThanOrEqual(5);
});

test('containers that are each pid 1 share a volume, and take over jobs and the store', async () => {
  need('namespaces');
  const path = tempFolder();
  const first = await startPeer('process', CONTAINER).open({ path });
  const second = await startPeer('process', CONTAINER).open({ path });
  for (const peer of [first, second]) expect(await peer.run(() => process.pid)).toBe(1);
  await second.run(({ queue }) => queue.pushMany(['a', 'b', 'c']));
  await first.run(({ queue, say }) => void queue.consume(({ data }) => new Promise(() => say(data))));
  await first.said('a');
  await first.kill();
  const done = await second.run(async ({ queue }) => {
    const done = [];
    queue.consume(({ data }) => done.push(data));
    await queue.onEmpty();
    return done;
  });
  expect(done.sort()).toEqual(['a', 'b', 'c']);
});

test('every thread and process hears each event once, also one from the first turn after a takeover', async () => {
  const path = tempFolder();
  const owner = await startPeer('process').open({ path });
  const peers = await Promise.all(['process', 'worker', 'process'].map((kind) => startPeer(kind).open({ path })));
  const heard = () => Promise.all(peers.map((peer) => peer.events()));
  await owner.run(({ queue }) => queue.push('purged') && queue.purge({ state: 'waiting' }));
  await expect.poll(heard).toEqual([['drop'], ['drop'], ['drop']]);

  const frozen = freezeOwner(path);
  await peers[0].run(({ queue }) => queue.push('expires', { ttlMs: 1 }));
  await peers[0].run(({ queue }) => void queue.consume(() => {}));
  frozen.kill();
  await expect.poll(heard).toEqual(peers.map(() => ['drop', 'drop']));
});

test('a push that returned before another began comes first, across threads and processes', async () => {
  const { store, path } = await openStore();
  const baton = join(tempFolder(), 'baton');
  appendFileSync(baton, '');
  const kinds = ['process', 'worker', 'process'];
  const peers = await Promise.all(kinds.map((kind) => startPeer(kind).open({ path, laneBytes: 65_536 })));
  // The size of a file says whose turn it is, so that pushes from different lanes follow within microseconds.
  const relay = ({ queue }, { baton, place }) => {
    const { statSync, appendFileSync } = process.getBuiltinModule('node:fs');
    const sleeper = new Int32Array(new SharedArrayBuffer(4));
    for (let turn = place; turn < 1500; turn += 3) {
      while (statSync(baton).size !== turn) Atomics.wait(sleeper, 0, 0, 0.02);
      queue.push(turn);
      appendFileSync(baton, '.');
    }
  };
  await Promise.all(peers.map((peer, place) => peer.run(relay, { baton, place })));
  const stored = await store.queue('q').peek({ limit: Infinity });
  expect(stored.map(({ data }) => data)).toEqual(range(1500));
  expect(stored.map(({ id }) => id)).toEqual(stored.map(({ id }) => id).sort());
});

test.each(['process', 'worker'])('a %s that stops or dies in the middle of a push holds nobody up', async (kind) => {
  const { store, path } = await openStore();
  const signal = join(tempFolder(), 'signal');
  // A push takes its ticket after it has written the message, and before it publishes it.
  const stallInPush = ({ queue, say }, { signal, value }) => {
    const { existsSync } = process.getBuiltinModule('node:fs');
    queue.push(`before ${value}`);
    const { add } = Atomics;
    Atomics.add = (...values) => {
      const ticket = add(...values);
      Atomics.add = add;
      say(value);
      while (!existsSync(signal)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
      return ticket;
    };
    queue.push(value);
  };
  const [paused, doomed] = await Promise.all([startPeer(kind).open({ path }), startPeer(kind).open({ path })]);
  const resumed = paused.run(stallInPush, { signal, value: 'paused' });
  await paused.said('paused');
  doomed.run(stallInPush, { signal, value: 'doomed' });
  await doomed.said('doomed');
  await doomed.kill();

  const queue = store.queue('q');
  queue.push('meanwhile');
  await (await startPeer(kind).open({ path })).run(({ queue }) => queue.push('heir'));
  expect(laneCount(path)).toBe(3);
  const others = ['before paused', 'before doomed', 'meanwhile', 'heir'];
  expect(await valuesIn(queue)).toEqual(others);
  appendFileSync(signal, '');
  await resumed;
  expect(await valuesIn(queue)).toEqual([...others, 'paused']);
});

test('the thread after the last lane is refused by name, and gets the next lane that is free', async () => {
  const { store, path } = await openStore();
  const locks = range(255, 1).map((index) => tryHold(join(path, 'lanes', `${index}.lane`)));
  onTestFinished(() => locks.forEach((lock) => void lock.close()));
  const peer = startPeer('worker');
  await expect(peer.open({ path })).rejects.toMatchObject({
    code: 'ERR_TOO_MANY_LANES',
    message: expect.stringContaining('256 threads'),
  });
  await (await open({ path })).close(); // This thread has its lane already.
  locks.pop().close();
  await peer.open({ path });
  await peer.run(({ queue }) => queue.push('last lane'));
  expect((await statsOf(store, 'q')).waiting).toBe(1);
});
