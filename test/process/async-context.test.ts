import { AsyncLocalStorage } from 'node:async_hooks';
import { errorMonitor } from 'node:events';
import { expect, test } from 'vitest';
import { need } from '../support/need.js';
import { ownerPid } from '../support/owner.js';
import { startScript } from '../support/script.js';
import { openStore, tempFolder } from '../support/store.js';

test("each call of a listener starts from the context of its own store's open", async () => {
  const storage = new AsyncLocalStorage();
  const path = tempFolder();
  const seen = [];
  const queues = [];
  for (const name of ['first', 'second']) {
    const { store } = await storage.run(name, () => openStore({ path }));
    const listener = () => {
      seen.push(storage.getStore());
      storage.enterWith('leaked');
    };
    storage.run('subscriber', () => store.on('drop', listener).once('drop', listener).on(errorMonitor, listener));
    queues.push(store.queue('q'));
  }
  const [queue] = queues;
  for (const _ of [1, 2]) await storage.run('request', () => queue.push(1) && queue.purge({ state: 'waiting' }));
  await expect.poll(() => seen.join(' ')).toBe('first first second second first second');
  seen.length = 0;
  process.kill(ownerPid(path), 'SIGKILL');
  await expect.poll(() => seen).toEqual(['first', 'second']);
});

test('a listener that rejects is an unhandled rejection, and later events still come', async () => {
  const source = `
    import { open } from 'spillway';
    process.on('unhandledRejection', ({ message }) => console.log(message));
    const store = await open({ path: JSON.parse(process.env.INPUT) });
    const queue = store.queue('q');
    store.on('drop', async ({ count }) => { throw new Error('dropped ' + count); });
    for (const values of [[1], [1, 2]]) await (queue.pushMany(values) && queue.purge({ state: 'waiting' }));
    await store.close();`;
  const script = startScript(source, tempFolder());
  expect([await script.ended, script.lines]).toEqual([{ code: 0, signal: null }, ['dropped 1', 'dropped 2']]);
});

test('the contexts of requests that flush, or start an engine from a blocked push, are not kept', async () => {
  need('Linux');
  const source = `
    import { AsyncLocalStorage } from 'node:async_hooks';
    import { setTimeout as sleep } from 'node:timers/promises';
    import { open } from 'spillway';
    import { readFileSync } from 'node:fs';
    const storage = new AsyncLocalStorage();
    const store = await open({ path: JSON.parse(process.env.INPUT), laneBytes: 65536, maxWaitMs: 20000 });
    store.on('error', () => {});
    const contexts = [];
    const request = (work) => storage.run((contexts.push(new WeakRef({})), contexts.at(-1).deref()), work);
    process.kill(parseInt(readFileSync('/proc/self/task/' + process.pid + '/children', 'utf8')), 'SIGKILL');
    request(() => { for (let index = 0; index < 10000; index++) store.queue('q').push(index); });
    await request(() => store.queue('q').push(1) && store.flush());
    await sleep(100);
    gc();
    console.log(contexts.map((context) => !!context.deref()).join());`;
  const script = startScript(source, tempFolder(), { flags: ['--expose-gc'] });
  expect([await script.ended, script.stderr, script.lines]).toEqual([{ code: 0, signal: null }, '', ['false,false']]);
});
