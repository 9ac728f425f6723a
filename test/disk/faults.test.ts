import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { verify } from '../../dist/recovery/index.js';
import { Admission } from '../../dist/ring/control.js';
import { Producer } from '../../dist/ring/producer.js';
import { quickFolder, SteppedStore } from '../recovery/stepped-store.js';
import { numberIn, storeOf, text } from '../recovery/support.js';
import { startScript } from '../support/script.js';
import { injecting } from './support.js';

async function outcomeOf(source, input, prefix) {
  const script = startScript(source, input, { prefix });
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
  return JSON.parse(script.lines[0]);
}

const STEADY_PUSHER = `
  import { setTimeout as sleep } from 'node:timers/promises';
  import { open } from 'spillway';
  const store = await open(JSON.parse(process.env.INPUT));
  const queue = store.queue('q', { codec: 'raw' });
  let refusedCount = 0;
  const startMs = performance.now();
  for (let count = 0; count < 60_000; await sleep(1)) {
    // Capped, so that a stall of this process does not turn into a burst.
    const due = Math.min(60_000, count + 400, (performance.now() - startMs) * 20);
    for (; count < due; count++) if (!queue.tryPush('x'.repeat(100))) refusedCount++;
  }
  console.log(JSON.stringify({ refusedCount, ...(await store.close()) }));
`;

test.for([
  ['each sync takes 10 ms', 'delay_exit=10000', 20],
  ['one sync takes 500 ms', 'delay_exit=500000:when=10', 1],
])('at 20,000 a second there is always room when %s', async ([, fault, delayedCount], context) => {
  const { prefix, log } = injecting(context, 'fdatasync', '-e', `inject=fdatasync:${fault}`);
  expect(await outcomeOf(STEADY_PUSHER, { path: await storeOf(0) }, prefix)).toEqual({
    refusedCount: 0,
    remaining: 60_000,
  });
  expect(readFileSync(log, 'utf8').match(/DELAYED/g).length).toBeGreaterThanOrEqual(delayedCount);
});

const PATIENT_PUSHER = `
  import { setTimeout as sleep } from 'node:timers/promises';
  import { open } from 'spillway';
  const store = await open(JSON.parse(process.env.INPUT));
  const codes = new Set();
  store.on('error', ({ code }) => codes.add(code));
  const queue = store.queue('q');
  for (let number = 0; number < 40; number++) {
    while (!queue.tryPush(number)) await sleep(10);
    while (await store.flush().catch(() => true)) await sleep(10);
    await store.stats(); // A commit for each.
  }
  const numbers = (await queue.peek({ limit: 100 })).map(({ data }) => data);
  await store.close();
  console.log(JSON.stringify({ codes: [...codes], isExact: numbers.join() === [...Array(40).keys()].join() }));
`;

// Of any three writes in a row, some are of pages and one is of LMDB's header, whose failure poisons it.
test.for([
  ['fdatasync', '20..22'],
  ['pwrite64', '20'],
  ['pwrite64', '21'],
  ['pwrite64', '22'],
  ['pwrite64', '20..30'],
])('an I/O error in %s call %s is reported, and costs no message and no restart', async ([call, when], context) => {
  const path = await storeOf(0);
  const { prefix } = injecting(
    context,
    call,
    '-P',
    join(path, 'data.mdb'),
    '-e',
    `inject=${call}:error=EIO:when=${when}`,
  );
  expect(await outcomeOf(PATIENT_PUSHER, { path }, prefix)).toEqual({ codes: ['ERR_STORAGE'], isExact: true });
  expect(await verify(path)).toMatchObject({ ok: true, messageCount: 40 });
  expect(statSync(join(path, 'data.mdb')).size).toBeLessThan(4 * 2 ** 20);
});

test('an engine that is killed inside a commit, and then its application, leave a store that opens as it is', async (context) => {
  const path = await storeOf(0);
  const { prefix } = injecting(context, 'fdatasync', '-e', 'inject=fdatasync:signal=KILL:when=20');
  // strace cannot send a signal from its fast filter.
  const source = PATIENT_PUSHER.replace('codes.add(code)', "process.kill(process.pid, 'SIGKILL')");
  const script = startScript(source, { path }, { prefix: prefix.filter((word) => word !== '--seccomp-bpf') });
  expect(await script.ended).toMatchObject({ signal: 'SIGKILL' });
  const { messageCount } = await verify(path);
  expect(messageCount).toBeGreaterThan(5);
  const reopener = `
    import { open } from 'spillway';
    console.log(JSON.stringify(await (await open(JSON.parse(process.env.INPUT))).close()));
  `;
  expect(await outcomeOf(reopener, { path })).toEqual({ remaining: messageCount });
});

test('an engine whose sync never returns fails calls and health, and does not hold up the exit', async (context) => {
  const path = await storeOf(0);
  const { prefix } = injecting(context, 'fdatasync', '-e', 'inject=fdatasync:delay_enter=50000000:when=5');
  const source = `
    import { open } from 'spillway';
    const store = await open(JSON.parse(process.env.INPUT));
    let failure;
    while (!failure) failure = await (store.queue('q').push(1) && store.stats()).then(() => {}, (error) => error);
    console.log(failure.code, store.health().accepting);
    process.on('exit', () => console.log('exiting'));
    process.exit();`;
  const script = startScript(source, { path }, { prefix });
  await script.printed('exiting');
  expect(script.lines).toEqual(['ERR_OWNER_UNRESPONSIVE false', 'exiting']);
});

test.each(['first', 'later'])('a %s commit that reports failure, but happened, stores nothing twice', async (which) => {
  const store = await SteppedStore.open(quickFolder());
  const { rows } = store.dataFile;
  store.push([text(0), text(1)]);
  if (which === 'first') store.restartEngine();
  rows.transact = (work) => {
    delete rows.transact;
    rows.transact(work);
    throw Object.assign(new Error('Input/output error'), { code: 5 });
  };
  store.turn();
  store.steadyMs += 1000;
  store.turn();
  expect(store.waiting().map(({ body }) => numberIn(body))).toEqual([0, 1]);
  expect(store.errors).toMatchObject([{ code: 'ERR_STORAGE' }]);
  store.abandon();
});

test('a push that is waiting for its lane stops waiting when the disk turns out to be full', async () => {
  const folder = quickFolder();
  const store = await SteppedStore.open(folder);
  const results = [];
  const producer = new Producer(
    folder,
    65_536,
    () => results.length === 64 && producer.control.setAdmission(Admission.DISK_FULL),
  );
  while (results.length <= 64) results.push(producer.writeChain({ lengths: [1024], fill() {} }, 1024, 20_000));
  expect(results.at(-1)).toBe('disk-full');
  expect(producer.isStalled()).toBe(false);
  producer.close();
  store.abandon();
});
