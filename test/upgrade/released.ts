/** The released versions, built from this repository's history, and the stores that they leave behind. */
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, TestRunner } from 'vitest';
import { FORMAT_VERSION } from '../../dist/base/format.js';
import { startPeer, unowned } from '../process/support.js';
import { freezeOwner } from '../support/freeze.js';
import { ROOT } from '../support/run.js';
import { openStore, tempFolder } from '../support/store.js';

/** Those whose stores this version has to upgrade. `loaded` is the folder that Node loads. */
export const RELEASES = [
  { version: '0.1.0', commit: '8201487', format: 1, loaded: 'dist' },
  { version: '0.2.0', commit: '4641ce6', format: 2, loaded: 'dist/bundle' },
].filter(({ format }) => format < FORMAT_VERSION);

/** More than one step of the migration takes. */
export const TENANT_COUNT = 520;

/** Skips the test in a checkout without the release's commit, except in CI. */
function buildOf({ commit, loaded }) {
  // Inside the checkout, so that it finds its dependencies.
  const folder = join(ROOT, 'build', `release-${commit}`);
  if (existsSync(folder)) return join(folder, loaded);
  if (spawnSync('git', ['cat-file', '-e', `${commit}^{commit}`], { cwd: ROOT }).status !== 0) {
    const reason = `This checkout lacks the commit ${commit}. In a shallow clone, run: git fetch --unshallow`;
    if (process.env.CI) throw new Error(reason);
    TestRunner.getCurrentTest().context.skip(reason);
  }
  mkdirSync(join(ROOT, 'build'), { recursive: true });
  const draft = mkdtempSync(`${folder}-`);
  try {
    const archive = join(draft, 'source.tar');
    const isBundled = loaded !== 'dist';
    const paths = ['src', 'package.json', 'tsconfig.json', ...(isBundled ? ['scripts'] : [])];
    execFileSync('git', ['archive', '-o', archive, commit, ...paths], { cwd: ROOT });
    execFileSync('tar', ['-xf', archive, '-C', draft]);
    execFileSync(join(ROOT, 'node_modules/.bin/tsc'), ['-p', draft, '--noCheck']);
    if (isBundled) execFileSync(process.execPath, ['scripts/build-bundle.mjs'], { cwd: draft });
    renameSync(draft, folder);
  } catch (error) {
    // Another test file has built it meanwhile.
    if (!existsSync(folder)) throw error;
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
  return join(folder, loaded);
}

/** A process of the released version that has the store open. */
export function openReleased(release, options) {
  return startPeer('process').open({ build: buildOf(release), laneBytes: 65_536, ...options });
}

/** Its engine may be a process that outlives it for a moment. */
export async function killReleased(peer, path) {
  await peer.kill();
  await unowned(path);
}

export function copyOf(path, copy = join(tempFolder(), 'store')) {
  execFileSync('cp', ['-a', path, copy]);
  return copy;
}

/** Runs in the released version. */
async function useEveryState({ store }, { build, redisUrl, tenantCount }) {
  const numbers = (count) => [...Array(count).keys()];
  const never = new Promise(() => {});
  const jobs = store.queue('jobs');
  jobs.pushMany(numbers(300).map((number) => `${number % 3 ? 'dead' : 'done'} ${number}`));
  jobs.pushMany(['running 0', 'running 1']);
  const handler = ({ data }) => {
    if (data.startsWith('dead')) throw new RangeError(`No luck with ${data}.`);
    return data.startsWith('running') ? never : undefined;
  };
  jobs.consume(handler, { concurrency: 2, attempts: 1 });
  for (let stats = {}; stats.dead !== 200 || stats.active !== 2 || stats.waiting > 0; )
    stats = (await store.stats()).queues.jobs;
  for (const number of numbers(1000)) {
    jobs.push(`waiting ${number}`, { priority: number % 3, name: 'mail', headers: { trace: `${number}` } });
    jobs.push(`delayed ${number}`, { delayMs: 3_600_000 + ((number * 7919) % 1000) * 2_000_000 });
  }
  for (const number of numbers(tenantCount)) store.queue(`tenant-${number}`).push(number);
  await store.queue('paused').pause();
  store.queue('paused', { codec: 'raw' }).push('p'.repeat(20_000));

  const out = store.queue('out');
  out.pushMany(numbers(50));
  const { redisList } = process.getBuiltinModule('node:module').createRequire(`${build}/`)('spillway/redis');
  const list = redisUrl && redisList({ url: redisUrl, key: 'out', command: 'RPUSH' });
  await new Promise((resolve) => {
    const send = async (messages, context) => {
      await list?.send(messages, context);
      resolve();
      await never;
    };
    out.forward({ onceOnly: true, send });
  });
  out.pushMany(numbers(50).map((number) => 50 + number));
  await store.flush();
  // The history is saved a second late. A kill inside that commit would leave pages that only a salvage finds.
  await new Promise((resolve) => setTimeout(resolve, 1100));
  await store.stats();
}

/**
 * A store whose processes were killed: with jobs running, a once-only batch sent and not confirmed, and pushes in a
 * lane and a side file.
 */
export async function killedStore(release, redisUrl = undefined) {
  const path = tempFolder();
  const owner = await openReleased(release, { path, maxBytes: 50_000_000, overflow: 'drop-oldest' });
  await owner.run(useEveryState, { build: buildOf(release), redisUrl, tenantCount: TENANT_COUNT });
  const pusher = await openReleased(release, { path });
  const frozen = freezeOwner(path);
  await pusher.run(({ queue }) => ['in a lane', 's'.repeat(40_000)].map((value) => queue.push(value)));
  await pusher.kill();
  frozen.kill();
  await owner.ended;
  await unowned(path);
  return path;
}

/** All that users can see of such a store, less what depends on when it was opened. Runs in either version. */
async function readContents({ store }) {
  const { maxBytes, queues } = await store.stats();
  const read = async ([name, { waiting, active, delayed, dead, paused, totals: allTotals }]) => {
    // Not every version has these.
    const { deduplicated: _, refused: __, ...totals } = allTotals;
    const queue = store.queue(name);
    const all = { limit: Infinity };
    const messages = (await queue.peek(all)).map(({ error, failedAt, ...message }) => message);
    const letters = dead > 0 ? await queue.deadLetters(all) : [];
    const outcomes = name === 'jobs' ? await queue.history() : [];
    const history = outcomes.map((entry) => (entry.outcome === 'retried' ? { ...entry, finishedAt: 0 } : entry));
    return [name, { waiting, active, delayed, dead, paused, totals, messages, letters, history }];
  };
  const entries = await Promise.all(Object.entries(queues).map(read));
  return JSON.parse(JSON.stringify({ maxBytes, queues: Object.fromEntries(entries) }));
}

/** What the released version finds in a copy of the folder. */
export async function releasedContents(release, path) {
  const copy = copyOf(path);
  const peer = await openReleased(release, { path: copy });
  const contents = await peer.run(readContents);
  await killReleased(peer, copy);
  return contents;
}

/**
 * For a test file that needs many killed stores, which take seconds to make. The result gives a fresh copy of one, at
 * `target` if that is given, and what the released version finds in it.
 */
export function useKilledStores() {
  const folder = mkdtempSync(join(tmpdir(), 'spillway-released-'));
  afterAll(() => rmSync(folder, { recursive: true }));
  const contents = new Map();
  return async (release, target = undefined) => {
    const original = join(folder, release.version);
    if (!contents.has(release)) {
      const path = await killedStore(release);
      contents.set(release, await releasedContents(release, path));
      copyOf(path, original);
    }
    return { path: copyOf(original, target), released: contents.get(release) };
  };
}

/** What this version finds, and the errors that it reports. */
export async function upgradedContents(path) {
  const { store, events } = await openStore({ path });
  // The migration leaves each queue to be loaded, and only then is its forwarder found dead.
  await expect.poll(async () => (await store.queue('out').stats()).forwarder).toBeUndefined();
  const contents = await readContents({ store });
  await store.close();
  return { contents, errors: events.error.map(({ message }) => message) };
}
