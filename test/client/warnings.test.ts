import { expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { tempFolder } from '../support/store.js';

/** `inWorker` opens the store in a new worker, which stays until `stop`. */
const PRELUDE = `import { once } from 'node:events';
  import { setTimeout as sleep } from 'node:timers/promises';
  import { Worker } from 'node:worker_threads';
  const { path, other } = JSON.parse(process.env.INPUT);
  const workers = [];
  function inWorker(options, listens) {
    const source = \`import('spillway').then(async ({ open }) => {
      const { parentPort, workerData } = await import('node:worker_threads');
      const store = await open(workerData.options);
      if (workerData.listens) store.on('drop', () => console.log('heard'));
      else await store.queue('q').onEmpty();
      parentPort.postMessage(await store.stats());
      parentPort.once('message', () => store.close());
    });\`;
    workers.push(new Worker(source, { eval: true, workerData: { options, listens } }));
    return once(workers.at(-1), 'message');
  }
  // The last first, so that one that listens outlives the others.
  async function stop() {
    for (const worker of workers.reverse()) await once((worker.postMessage('close'), worker), 'exit');
  }`;

async function run(source, input = { path: tempFolder(), other: tempFolder() }) {
  const script = startScript(`${PRELUDE}\n${source}`, input);
  expect(await script.ended, script.stderr).toMatchObject({ code: 0 });
  return { warnings: script.stderr.split('SpillwayWarning').length - 1, lines: script.lines };
}

const EXPIRE_WHILE_CLOSED = `const { open } = await import('spillway');
  const before = await open({ path });
  before.queue('q').push(1, { ttlMs: 1500 });
  await before.close();
  await sleep(1500);`;

test('a worker that hears of a drop before the main thread has reached the engine does not warn', async () => {
  const result = await run(`${EXPIRE_WHILE_CLOSED}
    const store = await open({ path });
    store.on('drop', () => console.log('heard'));
    const opened = inWorker({ path });
    await null;
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3000);
    await opened;
    await stop();`);
  expect(result.warnings).toBe(0);
});

test('a listener on another folder, or one that was removed, does not keep a worker quiet', async () => {
  const result = await run(`const { open } = await import('spillway');
    (await open({ path: other })).on('drop', () => {});
    const store = await open({ path });
    store.on('drop', () => {}).queue('q').push(1, { ttlMs: 1500 });
    await store.close();
    await sleep(1500);
    await inWorker({ path });
    await stop();`);
  expect(result.warnings).toBe(1);
});

test.each(['the main thread', 'another worker'])(
  'a worker that opens amid drops does not warn if %s listens',
  async (who) => {
    const path = tempFolder();
    const dropper = `import { open } from 'spillway';
    const store = (await open(JSON.parse(process.env.INPUT))).on('drop', () => {});
    for (const queue = store.queue('noisy'); ; await queue.stats()) queue.push(1, { ttlMs: 1 });`;
    const script = startScript(
      `${PRELUDE}
    if (${who === 'another worker'}) await inWorker({ path }, true);
    else await (await (await import('spillway')).open({ path })).on('drop', () => console.log('heard')).stats();
    console.log('listening');
    await once(process.stdin, 'data');
    for (let count = 0; count < 5; count++) await inWorker({ path });
    await stop();`,
      { path },
    );
    await script.printed('listening');
    startScript(dropper, { path });
    await script.printed('heard');
    script.child.stdin.end('go');
    expect([await script.ended, script.stderr]).toEqual([{ code: 0, signal: null }, '']);
  },
);
