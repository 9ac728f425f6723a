import { statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { verify } from '../../dist/recovery/index.js';
import { SteppedStore } from '../recovery/stepped-store.js';
import { junk, seededRandom } from '../recovery/support.js';
import { range, tempFolder } from '../support/store.js';

const MiB = 2 ** 20;
/** Raise both for a long run: LMDB's default options fail this pattern within 12,000 rounds at 60 MiB. */
const ROUNDS = Number(process.env.CHURN_ROUNDS ?? 1200);
const TARGET_MAX_BYTES = Number(process.env.CHURN_MIB ?? 6) * MiB;

test('queues that stall and drain independently lose nothing, and the file levels off', {
  timeout: ROUNDS * 200,
}, async () => {
  const random = seededRandom(12);
  const pool = junk(4 * MiB);
  const folder = tempFolder();
  const store = await SteppedStore.open(folder, 1, MiB);
  const queues = range(4).map((index) => ({
    name: `q${index}`,
    held: [],
    bytes: 0,
    target: random() * TARGET_MAX_BYTES,
  }));
  const nextSize = () =>
    Math.floor(random() < 0.0005 ? (1 + 2 * random()) * MiB : random() < 0.3 ? 16_000 : 200 * 80 ** random());
  let pushedBytes = 0;
  let peakBytes = 0;
  let peakFileBytes = 0;
  let wrongCount = 0;

  function deliver(queue) {
    for (const { id, body } of store.deliver(100, queue.name)) {
      const expected = queue.held.shift();
      if (id !== expected.id || !body.equals(expected.body)) wrongCount++;
      queue.bytes -= body.length;
    }
  }

  for (let round = 0; round < ROUNDS; round++) {
    for (const queue of queues) {
      for (let count = Math.floor(random() * 6); count > 0; count--) {
        const body = pool.subarray(round % 4096).subarray(0, nextSize());
        queue.held.push({ id: store.push([body], queue.name)[0], body });
        queue.bytes += body.length;
        pushedBytes += body.length;
      }
      if (random() < 0.005) queue.target = random() < 0.4 ? 0 : random() * TARGET_MAX_BYTES;
    }
    store.ask('flush', {});
    peakBytes = Math.max(
      peakBytes,
      queues.reduce((sum, { bytes }) => sum + bytes, 0),
    );
    peakFileBytes = Math.max(peakFileBytes, statSync(join(folder, 'data.mdb')).size);
    for (const queue of queues) if (queue.bytes > queue.target) deliver(queue);
  }
  store.abandon();

  const heldCount = queues.reduce((sum, { held }) => sum + held.length, 0);
  expect({ wrongCount, errors: store.errors }).toEqual({ wrongCount: 0, errors: [] });
  expect(await verify(folder)).toMatchObject({ ok: true, messageCount: heldCount });
  expect(pushedBytes).toBeGreaterThan(2 * peakFileBytes);
  expect(peakFileBytes).toBeLessThan(2 * peakBytes + 8 * MiB);
});
