import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { copyBuild } from '../process/builds.js';
import { startPeer } from '../process/support.js';
import { ownerPid } from '../support/owner.js';
import { tempFolder } from '../support/store.js';

const FAULTS = {
  'is killed': "process.kill(process.pid, 'SIGKILL')",
  'fails to commit': "throw Object.assign(new Error('Input/output error'), { code: 5 })",
};

/** Once `armed` exists, a turn that wakes for a push stands still before its commit until `resumed` does. */
function buildThatStops(armed, resumed, fault) {
  const stop = `$&
    const fs = process.getBuiltinModule('node:fs');
    if (turn.isWaking && outcome.taken?.sizeBytes && fs.existsSync(${JSON.stringify(armed)})) {
      fs.rmSync(${JSON.stringify(armed)});
      while (!fs.existsSync(${JSON.stringify(resumed)})) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
      ${fault};
    }`;
  return copyBuild(['engine/engine.js', /outcome = this\.#work\(.*;/, stop]);
}

test.each(Object.keys(FAULTS).flatMap((fault) => ['finished', 'failed', 'running'].map((state) => [fault, state])))(
  'a job that started eagerly runs once when its engine %s, and it has %s by then',
  async (fault, state) => {
    const [armed, resumed] = ['armed', 'resumed'].map((name) => join(tempFolder(), name));
    const path = tempFolder();
    const peer = await startPeer('process').open({
      path,
      build: buildThatStops(armed, resumed, FAULTS[fault]),
    });
    await peer.run((self, state) => {
      self.runs = [];
      const handle = async ({ data }) => {
        if (data !== 'first') self.runs.push(data);
        if (data === 'early' && state === 'failed') throw new Error('no');
        if (data === 'early' && state === 'running') await new Promise((resolve) => Object.assign(self, { resolve }));
      };
      self.queue.consume(handle, { attempts: 1, concurrency: 2 });
      // A queue's first push is two records, and the engine could wake for the first alone.
      self.queue.push('first');
      return self.queue.onEmpty();
    }, state);
    await sleep(500);
    const enginePid = ownerPid(path);
    writeFileSync(armed, '');
    await peer.run(({ queue }) => queue.push('early', { name: 'labelled' }));
    await expect.poll(() => peer.run(({ runs }) => runs)).toEqual(['early']);
    await expect.poll(() => existsSync(armed)).toBe(false);
    expect(ownerPid(path)).toBe(enginePid);
    await peer.run(({ queue }) => queue.push('urgent', { priority: -1 }));
    writeFileSync(resumed, '');

    await expect.poll(() => peer.run(({ runs }) => runs)).toContain('urgent');
    const totals = await peer.run(async ({ queue, resolve }) => {
      resolve?.();
      await queue.onEmpty();
      return (await queue.stats()).totals;
    });
    expect(await peer.run(({ runs }) => runs)).toEqual(['early', 'urgent']);
    expect(totals).toMatchObject(state === 'failed' ? { delivered: 2, dead: 1 } : { delivered: 3, dead: 0 });
  },
);
