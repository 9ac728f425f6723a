import { createHash } from 'node:crypto';
import { cpSync, readFileSync, realpathSync, rmSync, truncateSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test } from 'vitest';
import { quickFolder, SteppedStore } from '../recovery/stepped-store.js';
import { numberIn, spoil, storeOf, text } from '../recovery/support.js';
import { startScript } from '../support/script.js';
import { range, tempFolder } from '../support/store.js';
import { injecting } from './support.js';
import { TRACE_OPTIONS, TRACED_CALLS, TracedDisk, writeFiles } from './traced-disk.js';

const STORE = 'made/by/open';
const NEVER_SYNCED = /^(ring|data\.seal|ballast|side|\d+\.lane|.*lock)$/;
const matters = (path) => !NEVER_SYNCED.test(basename(path));

const PUSHER = `
  import { cpSync, readFileSync, statSync, writeSync } from 'node:fs';
  import { setTimeout as sleep } from 'node:timers/promises';
  import { open } from 'spillway';
  const { path, copyOf, awaitsCompaction, stopsEngine } = JSON.parse(process.env.INPUT);
  if (copyOf) cpSync(copyOf, path, { recursive: true });
  const store = await open({ path, laneBytes: 65536 });
  store.on('error', ({ message }) => message.includes('is kept as') && writeSync(1, 'kept'));
  writeSync(1, 'opened');
  while (awaitsCompaction && statSync(path + '/data.mdb').size > 2 ** 24) await sleep(50);
  const engine = stopsEngine && parseInt(readFileSync('/proc/self/task/' + process.pid + '/children', 'utf8'));
  if (engine) process.kill(engine, 'SIGSTOP');
  for (const number of [100, 101]) {
    store.queue('q', { codec: 'raw' }).push('<message ' + number + '>');
    await (number === 100 ? store.flush() : store.close());
    writeSync(1, String(number));
    if (engine && number === 100) process.kill(engine, 'SIGCONT');
  }
`;

/** Runs the pusher, and returns each state that a cut at any moment may leave, with the most that had been said. */
async function cutsOf(context, root, input = {}) {
  const { prefix, log } = injecting(context, TRACED_CALLS, ...TRACE_OPTIONS);
  const disk = new TracedDisk(root);
  const script = startScript(PUSHER, { path: join(root, STORE), ...input }, { prefix });
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });

  const digests = new WeakMap();
  const digest = (bytes) => {
    if (!digests.has(bytes)) digests.set(bytes, createHash('sha1').update(bytes).digest('hex'));
    return digests.get(bytes);
  };
  const cuts = new Map();
  for (const line of readFileSync(log, 'latin1').split('\n')) {
    if (!disk.apply(line)) continue;
    for (const files of disk.outcomes(matters)) {
      // Nothing reads a draft, so its bytes make no new state.
      const paths = [...files.keys()].filter((path) => matters(path) && !/(\.new|draft)$/.test(path)).sort();
      const key = paths.map((path) => path + (files.get(path) ? digest(files.get(path)) : '')).join();
      cuts.set(key, { files, said: [...disk.said] });
    }
  }
  expect(disk.said).toEqual(expect.arrayContaining(['opened', '100', '101']));
  return [...cuts.values()];
}

/** Opens what a cut has left. `before` is what the store held from the start. */
async function expectNoLoss({ files, said }, before, { wasDamaged = false } = {}) {
  const where = `after ${JSON.stringify(said)} with ${[...files.keys()].filter(matters)}`;
  const root = quickFolder();
  writeFiles(new Map([[STORE, null], ...files]), root);
  const store = await SteppedStore.open(join(root, STORE), 0);
  const found = store.waiting().map(({ body }) => numberIn(body));
  store.abandon();
  rmSync(root, { recursive: true });

  const flushed = [...before, ...said.map(Number).filter(Boolean)];
  expect(found.slice(0, flushed.length), where).toEqual(flushed);
  if (!wasDamaged) expect(JSON.stringify(store.errors), where).not.toContain('data.mdb');
}

async function rootWithStore(count) {
  const root = realpathSync(tempFolder());
  cpSync(await storeOf(count), join(root, STORE), { recursive: true, filter: (path) => !path.endsWith('.sock') });
  return root;
}

const keptIn = (files) => [...files].filter(([path]) => /damaged\/(?!draft)/.test(path)).map(([, bytes]) => bytes);

test('a cut while a store and its folders are made, or at any commit, loses nothing that was flushed', async (context) => {
  for (const cut of await cutsOf(context, realpathSync(tempFolder()))) {
    await expectNoLoss(cut, []);
    const identity = cut.files.get(join(STORE, 'spillway.json'));
    if (identity || cut.said.includes('opened')) expect(String(identity)).toMatch(/"id":"\w+"/);
  }
});

test('nor does a cut after a flush that the engine has not seen, and of whose lane nothing is left', async (context) => {
  for (const cut of await cutsOf(context, realpathSync(tempFolder()), { stopsEngine: true })) {
    await expectNoLoss(cut, []);
  }
});

test('nor does a cut around a compaction', async (context) => {
  const root = await rootWithStore(20);
  truncateSync(join(root, STORE, 'data.mdb'), 17 * 2 ** 20);
  for (const cut of await cutsOf(context, root, { awaitsCompaction: true })) await expectNoLoss(cut, range(20));
});

test('nor does a cut in a folder that was copied just before it was opened', async (context) => {
  const root = await rootWithStore(20);
  cpSync(join(root, STORE), join(root, 'backup'), { recursive: true });
  rmSync(join(root, 'made'), { recursive: true });
  const cuts = await cutsOf(context, root, { copyOf: join(root, 'backup') });
  for (const cut of cuts) if (cut.said.includes('100')) await expectNoLoss(cut, range(20));
});

test('a cut around a repair loses neither the saved messages nor the damaged original', async (context) => {
  const root = await rootWithStore(20);
  const dataPath = join(STORE, 'data.mdb');
  spoil(join(root, dataPath), 19);
  const original = readFileSync(join(root, dataPath));
  for (const cut of await cutsOf(context, root)) {
    expect([cut.files.get(dataPath), ...keptIn(cut.files)].some((bytes) => bytes.equals(original))).toBe(true);
    await expectNoLoss(cut, range(19), { wasDamaged: true });
  }
});

test('a damaged lane that is said to be kept is still kept after a cut', async (context) => {
  const root = realpathSync(tempFolder());
  writeFiles(new Map([[STORE, null]]), root);
  const store = await SteppedStore.open(join(root, STORE));
  store.push([text(0)]);
  store.abandon();
  spoil(join(root, STORE, 'lanes/0.lane'), 0);
  const frames = readFileSync(join(root, STORE, 'lanes/0.lane')).subarray(65_536);
  const cuts = (await cutsOf(context, root)).filter(({ said }) => said.includes('kept'));
  expect(cuts).not.toEqual([]);
  for (const { files } of cuts) expect(keptIn(files).map((bytes) => bytes.includes(frames))).toEqual([true]);
});
