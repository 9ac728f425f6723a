/** On macOS and Windows, LMDB returns while a commit may still be in the drive's cache. Here Linux follows their rule. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { injecting } from '../disk/support.js';
import { copyBuild } from '../process/builds.js';
import { startPeer, storedIn } from '../process/support.js';
import { ownerPid } from '../support/owner.js';
import { tempFolder } from '../support/store.js';

const NOT_LINUX = ['platform/system.js', "process.platform === 'linux'", 'false'];
/** Too large for the journal, so that a flush waits for the engine's commit. */
const pushLarge = ({ store, queue }) => queue.push('.'.repeat(3 * 2 ** 20)) && store.flush();

/** The engine's calls, a letter each: LMDB `c`ommits a file, we `s`ync it, `r`ename it, or `a`nswer on a socket. */
function lettersIn(log, pid, file = 'data\\.mdb(\\.new)?') {
  const patterns = {
    // Only the write of a meta page is smaller than a page.
    c: new RegExp(`pwrite64\\(\\d+<.*/${file}>, .*, \\d{2,3}, \\d+\\b`),
    s: new RegExp(` fsync\\(\\d+<.*/${file}>`),
    r: /rename\w*\(.*data\.mdb\.new"/,
    a: /writev?\(\d+<socket:/,
  };
  return readFileSync(log, 'utf8')
    .split('\n')
    .filter((line) => line.startsWith(`${pid} `))
    .map((line) => Object.keys(patterns).find((letter) => patterns[letter].test(line)) ?? '')
    .join('');
}

/** Killing strace would leave its process running. */
function startUnder(prefix) {
  const peer = startPeer('process', prefix);
  onTestFinished(() => peer.run(() => void setImmediate(process.exit)).then(() => peer.ended));
  return peer;
}

async function traced(context, path, ...edits) {
  const { prefix, log } = injecting(context, 'pwrite64,fsync,write,writev,/^rename', '-y');
  const peer = await startUnder(prefix).open({ path, build: copyBuild(...edits) });
  return { peer, log };
}

test('each commit is synced before the next one, an answer, or the renaming of a new file', async (context) => {
  const path = tempFolder();
  const { peer, log } = await traced(context, path, NOT_LINUX);
  const engine = ownerPid(path);
  await peer.run(pushLarge);
  await peer.run(({ store, queue }) => queue.purge({ state: 'waiting' }).then(() => store.close()));
  const letters = lettersIn(log, engine);
  expect(letters).toMatch(/csr.*csa.*csa/);
  expect(letters).not.toMatch(/c(?!s)/);
});

test('a new engine syncs the last commit of the one before, ahead of any of its own', async (context) => {
  const path = tempFolder();
  const { peer, log } = await traced(context, path, NOT_LINUX);
  process.kill(ownerPid(path), 'SIGKILL');
  await peer.run(({ store }) => store.stats());
  const engine = ownerPid(path);
  await peer.run(({ store }) => store.close());
  expect(lettersIn(log, engine)).toMatch(/^sc/);
});

test('while the sync fails, no flush resolves, and the message is stored once', async () => {
  const path = tempFolder();
  // strace could only count calls, and starts again with each new engine.
  const fails = join(tempFolder(), 'fails');
  const error = "Object.assign(new Error('EIO: i/o error, fsync'), { code: 'EIO', syscall: 'fsync' })";
  const sync = 'sync(this.#file.fd);';
  const failing = `if (statSync(${JSON.stringify(fails)}, { throwIfNoEntry: false })) throw ${error}; ${sync}`;
  const peer = await startPeer('process').open({
    path,
    build: copyBuild(NOT_LINUX, ['platform/sync.js', sync, failing]),
  });
  await peer.run(({ store }) => store.stats());
  writeFileSync(fails, '');
  await expect(peer.run(pushLarge)).rejects.toMatchObject({ message: expect.stringContaining('EIO') });
  await peer.run(({ store }) => store.close().catch(() => {}));
  expect(await storedIn(path)).toHaveLength(1);
});

test("on Linux, LMDB's own sync is the only one", async (context) => {
  const path = tempFolder();
  const { peer, log } = await traced(context, path);
  const engine = ownerPid(path);
  await peer.run(pushLarge);
  await peer.run(({ store }) => store.close());
  expect(lettersIn(log, engine, 'data\\.mdb')).toMatch(/^[^s]*ca[^s]*$/);
});
