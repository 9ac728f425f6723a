import { expect, test } from 'vitest';
import { need } from '../support/need.js';
import { ownerPid } from '../support/owner.js';
import { IS_LINUX } from '../support/requirements.js';
import { range, tempFolder } from '../support/store.js';
import { copyBuild } from './builds.js';
import { startPeer } from './support.js';

const NO_CORE_FILES = IS_LINUX ? ['prlimit', '--core=0'] : [];

test.each(['SIGKILL', 'SIGABRT'])('a call waits through any number of engines that serve until %s', async (signal) => {
  if (signal !== 'SIGKILL') need('a POSIX system');
  const path = tempFolder();
  const peer = await startPeer('process', NO_CORE_FILES).open({ path });
  await peer.run((self) => {
    self.queue.push('waits for a consumer');
    self.outcome = self.queue.onEmpty().then(
      () => 'emptied',
      ({ code }) => code,
    );
  });
  for (const _ of range(6)) {
    await peer.run(({ store }) => store.stats());
    process.kill(ownerPid(path), signal);
  }
  expect(await peer.run(({ queue, outcome }) => queue.purge({ state: 'waiting' }).then(() => outcome))).toBe('emptied');
});

test('a call that crashes every engine fails, although each of them has welcomed the caller', async () => {
  const answer = 'answer(call, tickets) {';
  const build = copyBuild(['engine/service.js', answer, `${answer} if (call.name === 'history') process.exit(3);`]);
  const peer = await startPeer('process').open({ path: tempFolder(), build });
  await expect(peer.run(({ queue }) => queue.history())).rejects.toMatchObject({ code: 'ERR_ENGINE' });
  expect(await peer.run(({ queue }) => queue.stats())).toMatchObject({ waiting: 0 });
});
