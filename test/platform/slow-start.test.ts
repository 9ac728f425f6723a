import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { copyBuild } from '../process/builds.js';
import { startPeer } from '../process/support.js';
import { tempFolder } from '../support/store.js';

test('an engine that is slow to start, as under a virus scanner, is not joined by more from its thread', async () => {
  const [build, path, log] = [copyBuild(), tempFolder(), join(tempFolder(), 'log')];
  appendFileSync(
    join(build, 'ownership/owner-lock.js'),
    `if (process.argv[1].endsWith('main.js')) {
      process.getBuiltinModule('node:fs').appendFileSync(${JSON.stringify(log)}, 'started ');
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
    }`,
  );
  const peer = await startPeer('process').open({ path, build });
  await peer.run(({ store }) => store.stats());
  expect(readFileSync(log, 'utf8')).toBe('started ');
});
