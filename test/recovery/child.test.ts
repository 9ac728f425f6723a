import { readFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { ownerLockPath } from '../../dist/folder/folder.js';
import { isHeld } from '../../dist/platform/lock.js';
import { startScript } from '../support/script.js';
import { storeOf } from './support.js';

test('a check that is stuck dies with its parent, and frees the folder', async () => {
  const path = await storeOf(1);
  // Opening a pipe that nobody writes to blocks for ever, as LMDB can on a damaged file.
  const parent = startScript(
    `import { execFileSync } from 'node:child_process';
    import { rmSync } from 'node:fs';
    import { identityPath, ownerLockPath } from './dist/folder/folder.js';
    import { isolate } from './dist/recovery/isolate.js';
    import { tryHold } from './dist/platform/lock.js';
    const folder = JSON.parse(process.env.INPUT);
    rmSync(identityPath(folder));
    execFileSync('mkfifo', [identityPath(folder)]);
    void isolate('check', { folder, lastCommit: 0 }, tryHold(ownerLockPath(folder)).fd);
    console.log('started');`,
    path,
  );
  await parent.printed('started');
  const { pid } = parent.child;
  const childPid = Number.parseInt(readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8'), 10);
  const isLocked = () => isHeld(ownerLockPath(path));
  onTestFinished(() => void (isLocked() && process.kill(childPid, 'SIGKILL')));
  await expect.poll(() => readFileSync(`/proc/${childPid}/maps`, 'utf8').includes('data.mdb')).toBe(true);
  expect(isLocked()).toBe(true);
  await parent.kill();
  await expect.poll(isLocked).toBe(false);
});
