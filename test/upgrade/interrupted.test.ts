import { rmSync, statSync, truncateSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { FORMAT_VERSION } from '../../dist/base/format.js';
import { identityFormat } from '../../dist/folder/folder.js';
import { verify } from '../../dist/recovery/index.js';
import { fillDisk, injecting, smallDisk } from '../disk/support.js';
import { startScript } from '../support/script.js';
import { RELEASES, releasedContents, upgradedContents, useKilledStores } from './released.js';

const MIGRATE = new URL('fixtures/migrate.mjs', import.meta.url);
/** These calls are also made for the folders above the store and for files that have their size, and then change nothing. */
const CHANGED_FILES = { fsync: ['', 'spillway.json.new'], fallocate: ['ring', 'data.mdb'] };
const killedCopy = useKilledStores();

/** Whichever versions may still open the folder find all of it. */
async function expectWhole(release, path, released) {
  expect(await verify(path)).toMatchObject({ ok: true });
  if (identityFormat(path) === release.format) expect(await releasedContents(release, path)).toEqual(released);
  const { contents, errors } = await upgradedContents(path);
  expect(errors).toEqual([]);
  expect(contents).toEqual(released);
}

describe.for(RELEASES)('from $version', (release) => {
  // A commit is made by one fdatasync, and the other files change by the rest.
  test.for([
    ['fdatasync', release.format === 1 ? 4 : 2],
    ['fsync', 2],
    ['/^rename', 1],
    ['fallocate', 2],
  ])('a kill at each call of %s loses nothing', { timeout: 180_000 }, async ([call, leastCount], context) => {
    let killCount = 0;
    for (; ; killCount++) {
      const { path, released } = await killedCopy(release);
      const paths = (CHANGED_FILES[call] ?? []).flatMap((name) => ['-P', join(path, name)]);
      const { prefix } = injecting(context, call, ...paths, '-e', `inject=${call}:signal=KILL:when=${killCount + 1}`);
      // Without -f, the process that checks the data file is left alone.
      const script = startScript(MIGRATE, { path }, { prefix: prefix.filter((word) => !/^(-f|--seccomp)/.test(word)) });
      const { code, signal } = await script.ended;
      if (code === 0) break;
      expect(signal, script.stderr).toBe('SIGKILL');
      await expectWhole(release, path, released);
    }
    expect(killCount).toBeGreaterThanOrEqual(leastCount);
  });

  test('on a full disk it is refused or carried out, and nothing is lost', { timeout: 180_000 }, async (context) => {
    const disk = smallDisk(context, 'tmpfs', 32);
    const [path, filler] = [join(disk, 'store'), join(disk, 'filler')];
    const outcomes = [];
    for (const freeKiB of [0, 768, 772, 900, 4000]) {
      const { released } = await killedCopy(release, path);
      fillDisk(filler);
      truncateSync(filler, statSync(filler).size - freeKiB * 1024);
      const script = startScript(
        `import { open } from 'spillway';
      const opening = open({ ...JSON.parse(process.env.INPUT), laneBytes: 65_536 });
      console.log(await opening.then((store) => store.on('error', () => {}).close()).then(() => 'opened', ({ code }) => code));`,
        { path },
      );
      expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
      outcomes.push(`${script.lines} in format ${identityFormat(path)}`);
      rmSync(filler);
      await expectWhole(release, path, released);
      rmSync(path, { recursive: true });
    }
    // With no room at all, the released version can still drain it.
    expect([outcomes[0], outcomes.at(-1)]).toEqual([
      `ERR_DISK_FULL in format ${release.format}`,
      `opened in format ${FORMAT_VERSION}`,
    ]);
    for (const outcome of outcomes) expect(outcome).toMatch(/^(ERR_DISK_FULL|opened) /);
  });
});
