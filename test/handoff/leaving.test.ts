import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { open } from 'spillway';
import { directory } from 'spillway/handoff';
import { expect, test } from 'vitest';
import { spillwayJson } from '../cli/support.js';
import { fillDisk, smallDisk } from '../disk/support.js';
import { valuesIn } from '../process/support.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { emptied, handOver, intercepted, namesIn, tempPlace } from './support.js';

async function takenFrom(handoff, name = 'q') {
  const { store } = await openStore({ handoff });
  await emptied(handoff);
  return valuesIn(store.queue(name));
}

test('forwarders send what they can, the rest is handed over, and the folder keeps only settings', async () => {
  const handoff = tempPlace();
  const { store, path } = await openStore({ handoff, maxBytes: 2 ** 24 });
  const sent = [];
  store.queue('up').forward({ send: async (messages) => void sent.push(...messages.map(({ data }) => data)) });
  store.queue('q', { maxBytes: 2 ** 20 }).forward({ send: () => Promise.reject(new Error('It is down.')) });
  store.queue('up').pushMany(range(100));
  store.queue('q').pushMany(range(50).map((number) => `personal-${number}`));
  expect(await store.close({ timeoutMs: 1000 })).toEqual({ remaining: 0, handedOff: 50 });
  expect(sent).toEqual(range(100));
  expect(readFileSync(join(path, 'data.mdb')).includes('personal-')).toBe(false);
  expect(await spillwayJson(['verify', path])).toMatchObject({ problems: [] });
  const again = await openStore({ path });
  expect(await again.store.stats()).toMatchObject({ maxBytes: 2 ** 24, usedBytes: 0 });
  expect(await again.store.queue('q').stats()).toMatchObject({ maxBytes: 2 ** 20, waiting: 0 });
  expect(await takenFrom(handoff)).toHaveLength(50);
});

test('an empty store closes without the place', async () => {
  const handoff = intercepted(tempPlace(), () => Promise.reject(new Error('No route.')));
  const { store } = await openStore({ handoff });
  store.queue('q').consume(() => {});
  store.queue('q').push(1, { dedupeKey: 'spent' });
  await store.queue('q').onEmpty();
  expect(await store.close()).toEqual({ remaining: 0, handedOff: 0 });
});

test('only the last close hands over, also when several close at once', async () => {
  const handoff = tempPlace();
  const path = tempFolder();
  const stores = await Promise.all(range(4).map(() => open({ path, handoff })));
  stores[0].queue('q').pushMany(range(10));
  expect(await stores[0].close()).toEqual({ remaining: 10, handedOff: 0 });
  const closed = await Promise.all(stores.slice(1).map((store) => store.close()));
  expect(closed.map(({ handedOff }) => handedOff).sort()).toEqual([0, 0, 10]);
  expect(await takenFrom(handoff)).toEqual(range(10));
});

test('a store without the place keeps the backlog in the folder only while it has a reader', async () => {
  const handoff = tempPlace();
  const { store: other, path } = await openStore();
  const consumer = other.queue('jobs').consume(() => {});
  other.queue('q').push('first');
  expect(await (await open({ path, handoff })).close()).toEqual({ remaining: 1, handedOff: 0 });
  await consumer.close();
  expect(await (await open({ path, handoff })).close()).toEqual({ remaining: 0, handedOff: 1 });
  other.queue('q').push('later');
  expect(await valuesIn(other.queue('q'))).toEqual(['later']);
});

test('a job that is still running is handed over as waiting', async () => {
  const handoff = tempPlace();
  const { store } = await openStore({ handoff });
  let hasStarted = false;
  store.queue('q').consume(() => {
    hasStarted = true;
    return new Promise(() => {});
  });
  store.queue('q').push('slow');
  await expect.poll(() => hasStarted).toBe(true);
  expect(await store.close({ timeoutMs: 200 })).toEqual({ remaining: 0, handedOff: 1 });
  expect(await takenFrom(handoff)).toEqual(['slow']);
});

test.each([
  ['refuses', () => Promise.reject(new Error('No route.')), /No route/],
  ['never answers', () => new Promise(() => {}), /did not answer/],
])('if the place %s, all stays and close says so', async (_, answer, cause) => {
  const { store, path } = await openStore({ handoff: intercepted(tempPlace(), answer) });
  store.queue('q').pushMany(range(10));
  const { handoffError, ...counts } = await store.close({ timeoutMs: 500 });
  expect(counts).toEqual({ remaining: 10, handedOff: 0 });
  expect(handoffError).toMatchObject({ code: 'ERR_HANDOFF', message: expect.stringMatching(cause) });
  expect(await valuesIn((await openStore({ path })).store.queue('q'))).toEqual(range(10));
});

test('requests that fail, before or after they have had their effect, are made again', async () => {
  const place = tempPlace();
  let count = 0;
  const flaky = intercepted(place, async (_method, _name, call) => {
    const turn = count++ % 3;
    const result = turn === 0 ? undefined : await call();
    if (turn < 2) throw new Error('Reset.');
    return result;
  });
  const { store } = await openStore({ handoff: flaky });
  store.queue('q').pushMany(range(10));
  expect(await store.close()).toEqual({ remaining: 0, handedOff: 10 });
  expect(await takenFrom(place)).toEqual(range(10));
});

test('a store whose handoff failed midway withdraws the parts when it is opened again', async () => {
  const place = tempPlace();
  const failing = intercepted(place, (_, name, call) =>
    name.endsWith('1.part') ? Promise.reject(new Error('Gone.')) : call(),
  );
  const { store, path } = await openStore({ handoff: failing });
  for (const _ of range(6)) store.queue('q').push(Buffer.alloc(2 ** 20));
  expect(await store.close({ timeoutMs: 500 })).toMatchObject({ remaining: 6, handedOff: 0 });
  expect((await namesIn(place)).filter((name) => name.endsWith('.part'))).toHaveLength(1);
  const again = await openStore({ path, handoff: place });
  await emptied(place);
  expect(await again.store.queue('q').stats()).toMatchObject({ waiting: 6 });
});

test('a store that is opened while another hands over keeps the backlog', async () => {
  const place = tempPlace();
  const path = tempFolder();
  let newcomer = null;
  const slow = intercepted(place, async (_, name, call) => {
    if (name.endsWith('.part')) {
      newcomer ??= await openStore({ path, handoff: place });
      await newcomer.store.queue('q').history();
    }
    return call();
  });
  const { store } = await openStore({ path, handoff: slow });
  store.queue('q').pushMany(range(10));
  expect(await store.close()).toEqual({ remaining: 10, handedOff: 0 });
  expect(await newcomer.store.close()).toEqual({ remaining: 0, handedOff: 10 });
  expect(await takenFrom(place)).toEqual(range(10));
});

test('thousands of queues and a message of 20 MiB go over, compressed', async () => {
  const folder = join(tempFolder(), 'place');
  const handoff = directory(folder);
  const large = Buffer.concat([randomBytes(1000), Buffer.alloc(20 * 2 ** 20)]);
  await handOver(
    handoff,
    (store) => {
      for (const number of range(3000)) store.queue(`q${number}`).push(number);
      store.queue('large').push(large);
    },
    { maxMessageBytes: 2 ** 25 },
  );
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  expect(Buffer.concat(files.map((file) => readFileSync(join(file.parentPath, file.name)))).length).toBeLessThan(2e5);
  const { store } = await openStore({ handoff });
  await emptied(handoff);
  expect((await store.stats({ maxQueues: 0 })).messages.waiting).toBe(3001);
  expect(await valuesIn(store.queue('q2999'))).toEqual([2999]);
  expect((await store.queue('large').peek())[0].bytes.equals(large)).toBe(true);
});

test('a store on a full disk hands over what it has stored, and what is still in its lanes', async (context) => {
  const handoff = tempPlace();
  const disk = smallDisk(context, 'tmpfs', 32);
  const { store } = await openStore({ path: join(disk, 'store'), handoff, laneBytes: 2 ** 20 });
  const queue = store.queue('q');
  queue.push(0);
  await store.stats();
  fillDisk(join(disk, 'filler'));
  let count = 1;
  const pad = 'x'.repeat(1000);
  await expect
    .poll(() => {
      for (let burst = 0; burst < 200 && queue.tryPush(count, { name: 'n', headers: { pad } }); burst++) count++;
      return store.health().reason;
    })
    .toMatch(/disk/i);
  expect(await store.close()).toEqual({ remaining: 0, handedOff: count });
  expect(await takenFrom(handoff)).toEqual(range(count));
});

test('a handoff that is no place is refused by name', async () => {
  await expect(open({ path: tempFolder(), handoff: '/shared' })).rejects.toThrow(/handoff.*s3 or directory/);
});
