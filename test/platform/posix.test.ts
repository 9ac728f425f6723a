/** What macOS does in another way than Linux. `npm run test:matrix` runs the main tests on that design too. */
import { execFileSync } from 'node:child_process';
import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { isHeld } from '../../dist/platform/lock.js';
import { copyBuild } from '../process/builds.js';
import { startPeer, storedIn } from '../process/support.js';
import { freezeOwner } from '../support/freeze.js';
import { isRunning, ownerPid, stateOf } from '../support/owner.js';
import { startScript } from '../support/script.js';
import { range, tempFolder } from '../support/store.js';

const posixBuild = () => copyBuild(['platform/system.js', "process.platform === 'linux'", 'false']);

test('at a path too long for a socket, a frozen owner is named, and its standby takes over once it is killed', async () => {
  const [build, temporary] = [posixBuild(), tempFolder()];
  const path = join(tempFolder(), 'é'.repeat(60));
  const start = () => startPeer('process', ['env', `TMPDIR=${temporary}`]);
  const owner = await start().open({ path, build });
  const standby = await start().open({ path, build, laneBytes: 65_536, maxWaitMs: 10 });
  await owner.run(({ queue }) => queue.push(0));
  const frozen = freezeOwner(path);
  const [count, message] = await standby.run(({ queue }) => {
    for (let count = 1; ; count++) {
      try {
        queue.push(count);
      } catch (error) {
        return [count, error.message];
      }
    }
  });
  expect(message).toContain(`(pid ${frozen.engine}, started by pid ${owner.pid})`);
  frozen.kill();
  await standby.run(({ store }) => store.close());
  expect([await storedIn(path), readdirSync(temporary)]).toEqual([range(count), []]);
});

test('the engine of a terminated worker is collected by the next open', async () => {
  const [build, path] = [posixBuild(), tempFolder()];
  const worker = await startPeer('worker').open({ path, build });
  const engine = ownerPid(path);
  await worker.kill();
  await expect.poll(() => stateOf(engine)).toBe('Z');
  await startPeer('worker').open({ path, build });
  expect(stateOf(engine)).toBeUndefined();
});

test('a check that is stuck dies with its parent, and frees the folder', async () => {
  const [build, folder] = [posixBuild(), tempFolder()];
  await storedIn(folder);
  // Opening a pipe that nobody writes to blocks for ever, as LMDB can on a damaged file.
  rmSync(join(folder, 'spillway.json'));
  execFileSync('mkfifo', [join(folder, 'spillway.json')]);
  rmSync(join(folder, 'data.mdb-lock'));
  const parent = startScript(
    `import { isolate } from '${build}/recovery/isolate.js';
    import { tryHold } from '${build}/platform/lock.js';
    const folder = JSON.parse(process.env.INPUT);
    process.getBuiltinModule('node:diagnostics_channel').subscribe('child_process', ({ process: child }) => {
      child.on('spawn', () => console.log(child.pid));
    });
    void isolate('check', { folder, lastCommit: 0 }, tryHold(folder + '/owner.lock').fd);`,
    folder,
  );
  await expect.poll(() => readdirSync(folder)).toContain('data.mdb-lock');
  const child = Number(parent.lines[0]);
  onTestFinished(() => void (isRunning(child) && process.kill(child, 'SIGKILL')));
  expect(isRunning(child)).toBe(true);
  await parent.kill();
  await expect.poll(() => isHeld(join(folder, 'owner.lock'))).toBe(false);
});
