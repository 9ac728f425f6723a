import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { copyBuild } from '../process/builds.js';
import { startPeer, unowned } from '../process/support.js';
import { suspend } from '../support/freeze.js';
import { need } from '../support/need.js';
import { ownerPid } from '../support/owner.js';
import { openStore, tempFolder } from '../support/store.js';
import { lengthOf, NEVER, onceOnly, warmUpPeer } from './support.js';

/** A peer whose reader has a tap, and whose engine stores nothing more. `killAll` ends both. */
async function withFrozenEngine(startReader) {
  const path = tempFolder();
  const peer = await startPeer('process').open({ path, ...NEVER });
  await peer.run(startReader);
  await warmUpPeer(peer);
  const enginePid = ownerPid(path);
  suspend(enginePid);
  const killAll = async () => {
    await peer.kill();
    process.kill(enginePid, 'SIGKILL');
    await unowned(path);
  };
  return {
    path,
    peer,
    killAll,
    push: (...values) => peer.run(({ queue }, values) => values.map((value) => queue.push(value)), values),
  };
}

test('after a kill, a finished job does not run again, and a running one has used an attempt', async () => {
  const { path, peer, push, killAll } = await withFrozenEngine(({ queue, say }) => {
    const handle = ({ data }) => (data === 'running' ? new Promise(() => {}) : setImmediate(say, data));
    queue.consume(handle, { concurrency: 2 });
  });
  await push('before', 'running', 'behind');
  await peer.said('behind');
  await killAll();
  const { store } = await openStore({ path });
  const runs = [];
  store.queue('q').consume(({ data, attempt }) => runs.push([data, attempt]));
  await store.queue('q').onEmpty();
  expect(runs).toEqual([['running', 2]]);
  expect((await store.queue('q').stats()).totals).toMatchObject({ pushed: 4, delivered: 4 });
});

/** Its broker has got the batch of 3 and 4, and never answers. 5 waits behind them. */
async function killedInDoubt() {
  const { path, peer, push, killAll } = await withFrozenEngine((self) => {
    self.sent = [];
    const send = (messages, { batch }) => {
      self.sent.push({ batch, values: messages.map(({ data }) => data) });
      self.say(messages.at(-1).data);
      return messages[0].data === 3 ? new Promise(() => {}) : undefined;
    };
    self.queue.forward({ onceOnly: true, send: async (...values) => send(...values) });
  });
  for (const values of [
    [1, 2],
    [3, 4],
  ])
    await push(...values).then(() => peer.said(values[1]));
  await push(5);
  const sent = await peer.run(({ sent }) => sent);
  await killAll();
  return { path, sent };
}

async function forwardRest(path, send) {
  const { store } = await openStore({ path });
  store.queue('q').forward({ onceOnly: true, send });
  await store.queue('q').onEmpty();
}

test('after a kill, the batch that was out is sent again as it was, under its name', async () => {
  const { path, sent } = await killedInDoubt();
  const again = [];
  await forwardRest(path, async (messages, { batch, inDoubt }) =>
    again.push({ batch, values: messages.map(({ data }) => data), inDoubt }),
  );
  expect(again).toMatchObject([
    { ...sent.at(-1), values: [3, 4], inDoubt: true },
    { values: [5], inDoubt: false },
  ]);
});

test.each([
  ['arrived', 0, [5]],
  ['did not arrive', 1, [3, 4, 5]],
])('without its tap, a forwarder sends only what is missing, if the last batch %s', async (_, lostCount, missing) => {
  const { path, sent } = await killedInDoubt();
  rmSync(join(path, 'ring'));
  const applied = new Map(sent.slice(0, sent.length - lostCount).map(({ batch }) => [batch.epoch, batch.number]));
  const arrived = [];
  await forwardRest(path, onceOnly(arrived, applied).send);
  expect(arrived).toEqual(missing);
});

const FAULTS = {
  'is killed': "process.kill(process.pid, 'SIGKILL')",
  'fails to commit': "throw Object.assign(new Error('Input/output error'), { code: 5 })",
};

test.each(Object.keys(FAULTS).flatMap((fault) => ['finished', 'failed', 'running'].map((state) => [fault, state])))(
  'a job from a tap runs once when the engine that stores it %s, and it has %s by then',
  async (fault, state) => {
    const armed = join(tempFolder(), 'armed');
    const strike = `$& const fs = process.getBuiltinModule('node:fs');
      if (outcome.taken?.sizeBytes && fs.existsSync(${JSON.stringify(armed)})) {
        fs.rmSync(${JSON.stringify(armed)});
        ${FAULTS[fault]};
      }`;
    const build = copyBuild(['engine/engine.js', /outcome = isStill .*;/, strike]);
    const peer = await startPeer('process').open({ path: tempFolder(), build, ...NEVER });
    await peer.run((self, state) => {
      self.runs = [];
      const handle = async ({ data }) => {
        self.runs.push(data);
        if (data === 'job' && state === 'failed') throw new Error('no');
        if (data === 'job' && state === 'running') await new Promise((resolve) => Object.assign(self, { resolve }));
      };
      self.queue.consume(handle, { attempts: 1 });
    }, state);
    await warmUpPeer(peer);
    writeFileSync(armed, '');
    await peer.run(({ queue }) => queue.push('job'));
    await expect.poll(() => peer.run(({ runs }) => runs)).toContain('job');
    await peer.run(({ queue }) => queue.stats());
    expect(existsSync(armed)).toBe(false);

    const totals = await peer.run(async ({ queue, resolve }) => {
      resolve?.();
      await queue.onEmpty();
      return (await queue.stats()).totals;
    });
    expect(await peer.run(({ runs }) => runs)).toEqual(['first', 'job']);
    expect(totals).toMatchObject(state === 'failed' ? { delivered: 1, dead: 1 } : { delivered: 2, dead: 0 });
  },
);

test('a reader finds the lane that a new engine has made in place of a deleted one', async () => {
  need('a POSIX system'); // Windows deletes no open file.
  const { store, path } = await openStore(NEVER);
  const [queue, got] = [store.queue('q'), []];
  queue.consume(({ data }) => got.push(data));
  const earlier = await startPeer('process').open({ path });
  await warmUpPeer(earlier);
  queue.push('mapped');
  await lengthOf(got, 2);
  await earlier.kill();
  await queue.stats();
  rmSync(join(path, 'lanes/1.lane'));
  process.kill(ownerPid(path), 'SIGKILL');
  await queue.stats();
  const later = await startPeer('process').open({ path, laneBytes: 65_536 });
  await warmUpPeer(later);
  await later.run(({ queue }) => queue.push('theirs'));
  queue.push('ours');
  await queue.onEmpty();
  expect(got.slice(3)).toEqual(['theirs', 'ours']);
});
