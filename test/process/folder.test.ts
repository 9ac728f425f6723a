import {
  chmodSync,
  chownSync,
  cpSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { open } from 'spillway';
import { expect, test } from 'vitest';
import { freezeOwner } from '../support/freeze.js';
import { need } from '../support/need.js';
import { IS_WINDOWS } from '../support/requirements.js';
import { openStore, tempFolder } from '../support/store.js';
import { laneCount, startPeer, storedIn, unowned, valuesIn } from './support.js';

const NOBODY = 65_534;

test.each([
  ['long', ['a'.repeat(200), 'b'.repeat(200), 'c'.repeat(200)]],
  ['non-ASCII', ['boîte d’envoi', '送信箱 📬']],
  ['odd', [IS_WINDOWS ? '-x #%41 $a' : '-x #?%41 "$a"\n', 'store.v2']],
])('two stores at %s paths that differ only at the end stay apart', async (kind, parts) => {
  if (kind === 'long') need('long paths');
  const stem = join(tempFolder(), ...parts);
  const { store } = await openStore({ path: `${stem}1` });
  const worker = await startPeer('worker').open({ path: `${stem}2` });
  store.queue('q').push('one');
  await worker.run(({ queue }) => queue.push('two'));
  expect([await storedIn(`${stem}1`), await storedIn(`${stem}2`)]).toEqual([['one'], ['two']]);
  if (!IS_WINDOWS) expect(statSync(`${stem}1`).mode & 0o777).toBe(0o700);
});

test('a relative path holds through chdir, a deleted working folder, a large message and a takeover', async () => {
  need('a POSIX system');
  const base = realpathSync(tempFolder());
  const path = join(base, 'data/outbox');
  const owner = await startPeer('process').open({ path });
  const peer = startPeer('process');
  const elsewhere = tempFolder();
  await peer.run(
    (self, [base, elsewhere]) => {
      process.chdir(base);
      const opening = self.open({ path: './data/outbox', laneBytes: 65_536 });
      process.chdir(elsewhere);
      return opening;
    },
    [base, elsewhere],
  );
  rmSync(elsewhere, { recursive: true });
  await owner.kill();
  await peer.run(({ store, queue }) => queue.push('.'.repeat(100_000)) && store.stats());
  expect(await peer.run(({ store }) => store.path)).toBe(path);
  expect(await storedIn(path)).toEqual(['.'.repeat(100_000)]);
  await expect(peer.open({ path: './a/b' })).rejects.toMatchObject({ code: 'ERR_INVALID_PATH' });
});

test('a symlink leads to the same lane, and may be pointed elsewhere meanwhile', async () => {
  need('symbolic links');
  const path = tempFolder();
  const link = join(tempFolder(), 'current');
  symlinkSync(path, link);
  const { store, events } = await openStore({ path: link });
  await openStore({ path });
  expect(laneCount(path)).toBe(1);
  rmSync(link);
  symlinkSync(tempFolder(), link);
  store.queue('q').push('kept');
  expect([await storedIn(link), await storedIn(path), events.error]).toEqual([[], ['kept'], []]);
});

test('a path that cannot hold a store is refused by name, with the cause', async () => {
  need('a POSIX system');
  const folder = tempFolder();
  writeFileSync(join(folder, 'file'), 'mine');
  symlinkSync('nowhere', join(folder, 'dangling'));
  symlinkSync('loop', join(folder, 'loop'));
  mkdirSync(join(folder, 'taken/owner.lock'), { recursive: true });
  const causes = {
    file: 'not a directory',
    'file/below': 'not a directory',
    dangling: 'no such file',
    loop: 'symbolic links',
    taken: 'EISDIR',
    ['n'.repeat(300)]: 'too long',
    'nul\0byte': 'null bytes',
  };
  for (const [name, cause] of Object.entries(causes)) {
    const error = await open({ path: join(folder, name) }).catch((thrown) => thrown);
    expect(error).toMatchObject({ code: 'ERR_INVALID_PATH', message: expect.stringContaining(cause) });
    expect(error.message).toContain(folder);
  }
  await expect(open({ path: join(folder, 'absent'), create: false })).rejects.toMatchObject({ code: 'ERR_NO_STORE' });
  expect(readdirSync(folder).sort()).toEqual(['dangling', 'file', 'loop', 'taken']);
});

const MISHAPS = {
  'the folder is deleted': (path) => rmSync(path, { recursive: true }),
  'the folder is emptied': (path) => {
    for (const name of readdirSync(path)) rmSync(join(path, name), { recursive: true });
  },
  'the folder is replaced by a copy': (path) => {
    renameSync(path, `${path}.old`);
    cpSync(`${path}.old`, path, { recursive: true, filter: (source) => !source.endsWith('.sock') });
  },
  'the lanes are deleted': (path) => rmSync(join(path, 'lanes'), { recursive: true }),
};

test.each(Object.keys(MISHAPS))('when %s, owner and standby report it and refuse pushes', async (mishap) => {
  need('a POSIX system');
  const path = join(tempFolder(), 'store');
  const peers = [await startPeer('process').open({ path }), await startPeer('worker').open({ path })];
  for (const peer of peers) await peer.run(({ store, queue }) => queue.push(1) && store.flush());
  MISHAPS[mishap](path);
  for (const peer of peers) {
    await expect.poll(() => peer.events()).toContain('ERR_DAMAGED');
    await expect(peer.run(({ queue }) => queue.push(2))).rejects.toMatchObject({ code: 'ERR_STORE_FULL' });
    expect(await peer.run(({ store }) => store.health().accepting)).toBe(false);
    await expect(peer.run(({ store }) => store.close())).rejects.toMatchObject({ code: 'ERR_DAMAGED' });
  }
  await unowned(path);
  expect(existsSync(path)).toBe(mishap !== 'the folder is deleted');
});

test('a data file that is deleted while open is reported, and later pushes go to one that exists', async () => {
  need('a POSIX system');
  const { store, path, events } = await openStore();
  const queue = store.queue('q');
  rmSync(join(path, 'data.mdb'));
  await expect.poll(() => events.error.map(({ code }) => code)).toContain('ERR_DAMAGED');
  await expect.poll(() => store.health().accepting).toBe(true);
  queue.push('later');
  await store.close();
  expect(await storedIn(path)).toEqual(['later']);
});

test('a thread that never yields is refused too, and opening the path again gives a working store', async () => {
  need('a POSIX system');
  const { store, path } = await openStore();
  MISHAPS['the folder is emptied'](path);
  const sleeper = new Int32Array(new SharedArrayBuffer(4));
  expect(() => {
    for (let count = 0; count < 2000; count++, Atomics.wait(sleeper, 0, 0, 10)) store.queue('q').push(count);
  }).toThrow(expect.objectContaining({ code: 'ERR_STORE_FULL' }));
  const fresh = (await openStore({ path })).store.queue('q');
  fresh.push('anew');
  await expect(store.flush()).rejects.toMatchObject({ code: 'ERR_DAMAGED' });
  await store.close().catch(() => {});
  expect(await valuesIn(fresh)).toEqual(['anew']);
});

/** Keeps the right to read the package, wherever it is checked out, and has only the user's right to write. */
function startAsNobody() {
  const caps = ['--inh-caps=+dac_read_search', '--ambient-caps=+dac_read_search'];
  return startPeer('process', ['setpriv', `--reuid=${NOBODY}`, `--regid=${NOBODY}`, '--clear-groups', ...caps]);
}

test("what root makes in another user's folder is that user's, even if root is killed", async () => {
  need('Linux');
  need('root');
  const path = tempFolder();
  chownSync(path, NOBODY, NOBODY);
  const operator = await startPeer('process').open({ path });
  const application = await startAsNobody().open({ path });
  await operator.kill();
  await application.run(({ store, queue }) => queue.push('by the user') && store.flush().then(() => store.stats()));

  const second = await startPeer('process').open({ path, laneBytes: 65_536 });
  const frozen = freezeOwner(path); // So that the large message's file is still there to look at.
  await second.run(({ queue }) => queue.push('.'.repeat(100_000)));
  await second.kill();
  const names = readdirSync(path, { recursive: true });
  expect(names.filter((name) => name.startsWith('side/'))).toHaveLength(1);
  expect(names.filter((name) => lstatSync(join(path, name)).uid !== NOBODY)).toEqual([]);
  frozen.thaw();
  expect((await application.run(({ store }) => store.stats())).queues.q.waiting).toBe(2);
  expect(await application.events()).toEqual([]);
});

test('a folder that the user may not write to is refused', async () => {
  need('Linux');
  need('root');
  const path = tempFolder();
  chmodSync(path, 0o755);
  const refusal = { code: 'ERR_INVALID_PATH', message: expect.stringContaining('permission denied') };
  await expect(startAsNobody().open({ path })).rejects.toMatchObject(refusal);
});
