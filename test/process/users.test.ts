/** A store has one user. These run as real users who share a volume by its group, as Kubernetes' `fsGroup` has them. */
import { execFileSync } from 'node:child_process';
import { chmodSync, chownSync, lstatSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test } from 'vitest';
import { BIN } from '../cli/support.js';
import { need } from '../support/need.js';
import { run } from '../support/run.js';
import { startScript } from '../support/script.js';
import { tempFolder } from '../support/store.js';
import { startPeer, unowned } from './support.js';

const [ROOT, FIRST, SECOND, GROUP] = [0, 61_001, 61_002, 61_000];
const UMASKS = ['022', '002', '077'];
const VERIFY_AND_SALVAGE = `
  import { salvage, verify } from './dist/recovery/index.js';
  for (const work of [verify, salvage]) await work(JSON.parse(process.env.INPUT)).catch(({ message }) => console.log(message));`;

beforeEach(() => {
  need('Linux');
  need('root');
});

/** With `mayReadAll` it can load the package wherever that is checked out. Its right to write is the user's alone. */
function as(uid, umask = '022') {
  const mayReadAll = ['--inh-caps=+dac_read_search', '--ambient-caps=+dac_read_search'];
  const user = ['setpriv', `--reuid=${uid}`, `--regid=${uid}`, `--groups=${GROUP}`, ...mayReadAll];
  return ['sh', '-c', `umask ${umask}; exec "$@"`, 'sh', ...user];
}

function command(prefix, ...words) {
  return run(prefix[0], [...prefix.slice(1), process.execPath, BIN, ...words]);
}

function volume(uid = ROOT) {
  const path = tempFolder();
  chownSync(path, uid, GROUP);
  chmodSync(path, 0o2770);
  return path;
}

/** What the kubelet does at each start of a pod. */
function shareWithGroup(path) {
  execFileSync('sh', ['-c', `chgrp -R ${GROUP} "$0" && chmod -R g+rwX "$0"`, path]);
}

const ownersIn = (path) =>
  readdirSync(path, { recursive: true }).map((name) => `${name} ${lstatSync(join(path, name)).uid}`);
const push = (peer) => peer.run(({ store, queue }) => queue.push(1) && store.flush().then(() => queue.stats()));
const close = (peer) => peer.run(({ store }) => store.close());

test.each([
  ...UMASKS.map((umask) => [FIRST, SECOND, ROOT, umask]),
  [FIRST, SECOND, FIRST, '002'],
  [FIRST, ROOT, ROOT, '022'],
  [FIRST, ROOT, SECOND, '077'],
  [ROOT, SECOND, ROOT, '002'],
])('a store of user %i refuses user %i, in a folder of user %i with umask %s', async (first, second, holder, umask) => {
  const path = volume(holder);
  const owner = await startPeer('process', as(first, umask)).open({ path });
  const guest = startPeer('process', as(second, umask));
  const message = expect.stringMatching(`belongs to user ${first}, and this process runs as user ${second}`);
  async function expectRefusal() {
    const before = ownersIn(path);
    await expect(guest.open({ path })).rejects.toMatchObject({ code: 'ERR_INVALID_PATH', message });
    expect(await command(as(second, umask), 'stats', path)).toMatchObject({ code: 1, stderr: message });
    const script = startScript(VERIFY_AND_SALVAGE, path, { prefix: as(second, umask) });
    await script.ended;
    expect(script.lines).toEqual([message, message]);
    expect(ownersIn(path)).toEqual(before);
  }

  await push(owner);
  await expectRefusal();
  shareWithGroup(path);
  await expectRefusal();
  await close(owner);
  await unowned(path);
  shareWithGroup(path);
  await expectRefusal();
  expect(await push(await owner.open({ path }))).toMatchObject({ waiting: 2 });
  expect(await owner.events()).toEqual([]);
});

test('a folder that the second user may not even enter is refused for the same reason', async () => {
  const path = join(volume(), 'store');
  await startPeer('process', as(FIRST)).open({ path });
  const script = startScript(
    `const { open } = await import('spillway');
    process.setgroups([${GROUP}]);
    process.setuid(${SECOND});
    await open({ path: JSON.parse(process.env.INPUT) }).catch(({ message }) => console.log(message));`,
    path,
  );
  await script.ended;
  expect(script.lines.join()).toContain(`belongs to user ${FIRST}, and this process runs as user ${SECOND}`);
});

test.each(UMASKS)("root's commands leave a user's own folder to that user, with umask %s", async (umask) => {
  const path = volume(FIRST);
  const owner = await startPeer('process', as(FIRST, umask)).open({ path });
  await push(owner);
  expect(await command(as(ROOT, umask), 'stats', path)).toMatchObject({ code: 0 });
  await close(owner);
  for (const name of ['stats', 'verify', 'salvage']) {
    await unowned(path);
    expect(await command(as(ROOT, umask), name, path)).toMatchObject({ code: 0 });
  }
  expect(ownersIn(path).filter((entry) => !entry.endsWith(` ${FIRST}`))).toEqual([]);
  expect(await push(await owner.open({ path }))).toMatchObject({ waiting: 2 });
});

test.each([
  ['with chown', ROOT, `chown -R ${SECOND} old && mv old new`],
  ['as a copy, which needs no root', SECOND, 'cp -R old new'],
  ["by a release that let the new user's engine run", ROOT, `chown ${SECOND} old/owner.sock && mv old new`],
])('a store passes to another user %s', async (_, uid, script) => {
  const folder = volume();
  const owner = await startPeer('process', as(FIRST)).open({ path: join(folder, 'old') });
  await push(owner);
  await close(owner);
  shareWithGroup(folder);
  const [program, ...words] = as(uid);
  execFileSync(program, [...words, 'sh', '-c', script], { cwd: folder });
  const heir = await startPeer('process', as(SECOND)).open({ path: join(folder, 'new') });
  expect(await push(heir)).toMatchObject({ waiting: 2 });
});

test('a filesystem that shows one owner for all files, as a mount from another system may, is not refused', async () => {
  const script = startScript(
    `import fs from 'node:fs';
    import { syncBuiltinESMExports } from 'node:module';
    const { statSync } = fs;
    fs.statSync = (...args) => {
      const stats = statSync(...args);
      return stats && Object.assign(stats, { uid: ${SECOND} });
    };
    syncBuiltinESMExports();
    const { open } = await import('spillway');
    for (const _ of [1, 2]) await (await open({ path: JSON.parse(process.env.INPUT) })).close();`,
    volume(),
    { prefix: as(FIRST) },
  );
  expect(await script.ended, script.stderr).toMatchObject({ code: 0 });
});
