import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { range } from '../support/store.js';
import { quickFolder, SteppedStore } from './stepped-store.js';
import { junk, seededRandom, text } from './support.js';

/** Seed 21 makes LMDB ask for more memory than there is. */
const DAMAGE_SEEDS = new Set([...range(Number(process.env.DAMAGE_SEEDS ?? 6)), 21]);
const QUEUES = ['a', 'b', 'c'];

/** A store whose free pages are full of delivered rows and old versions. Returns each waiting message's body by id. */
async function wornStore(folder, random) {
  const store = await SteppedStore.open(folder, 1, 2 ** 20);
  const waiting = new Map(QUEUES.map((queue) => [queue, new Map()]));
  const everPushed = new Map();
  for (const round of range(150)) {
    const queue = QUEUES[Math.floor(random() * QUEUES.length)];
    const bodies = range(1 + Math.floor(random() ** 3 * 60)).map(() => text(round, 40_000 ** (random() ** 2)));
    for (const [index, id] of store.push(bodies, queue).entries()) {
      waiting.get(queue).set(id, bodies[index]);
      everPushed.set(id, bodies[index]);
    }
    store.ask('flush', {});
    if (random() < 0.3)
      for (const { id } of store.deliver(1 + Math.floor(random() * 60), queue)) waiting.get(queue).delete(id);
  }
  store.abandon();
  return { waitingIds: [...waiting.values()].flatMap((messages) => [...messages.keys()]), everPushed };
}

async function reopenDamaged(folder, damage) {
  const file = join(folder, 'data.mdb');
  const bytes = readFileSync(file);
  damage(bytes);
  writeFileSync(file, bytes);
  const store = await SteppedStore.open(folder);
  const found = QUEUES.flatMap((queue) => store.waiting(queue));
  store.push([text(0)], 'new');
  expect(store.deliver(10, 'new')).toHaveLength(1);
  store.abandon();
  return { found, errors: store.errors };
}

test.each(range(3))('seed %i: with only its header gone, a worn file gives exactly what was waiting', async (seed) => {
  const folder = quickFolder();
  const { waitingIds } = await wornStore(folder, seededRandom(seed));
  const { found } = await reopenDamaged(folder, (bytes) => bytes.fill(0, 0, 8192));
  expect(found.map(({ id }) => id)).toEqual(waitingIds);
});

test.each([...DAMAGE_SEEDS])('seed %i: random damage gives no false message and no silent loss', async (seed) => {
  const random = seededRandom(seed);
  const folder = quickFolder();
  const { waitingIds, everPushed } = await wornStore(folder, random);
  const { found, errors } = await reopenDamaged(folder, (bytes) => {
    const pageCount = bytes.findLastIndex(Boolean) / 4096;
    for (const hit of range(1 + Math.floor(random() * 40))) {
      // LMDB's own fields are at the start and end of a page.
      const at = Math.floor(random() * pageCount) * 4096 + [0, random() * 64, 4095 - random() * 300][hit % 3];
      junk([4096, 1, 8][seed % 3], hit).copy(bytes, Math.floor(at));
    }
  });
  const foundIds = new Set(found.map(({ id }) => id));
  expect(found.filter(({ id, body }) => body.toString() !== everPushed.get(id))).toEqual([]);
  expect(foundIds.size).toBe(found.length);
  if (waitingIds.some((id) => !foundIds.has(id))) expect(errors).toMatchObject([{ code: 'ERR_DAMAGED' }]);
});
