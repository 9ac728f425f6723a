import { join } from 'node:path';
import { expect, test } from 'vitest';
import { verify } from '../../dist/recovery/index.js';
import { startScript } from '../support/script.js';
import { smallDisk } from './support.js';

const MiB = 2 ** 20;

test.for([
  { disk: 'tmpfs', holds: 'soon', sizeMiB: 60 },
  { disk: 'ext4', holds: 'soon', sizeMiB: 60, restarts: true, perCommit: 500 },
  { disk: 'tmpfs', holds: 'later', sizeMiB: 60, sizeBytes: 3 * MiB, perCommit: 1 },
  { disk: 'tmpfs', holds: 'soon', queueCount: 200, sizeMiB: 16 },
  { disk: 'tmpfs', holds: 'priorities' },
  { disk: 'tmpfs', holds: 'later', before: 'cancel' },
  { disk: 'ext4', holds: 'later', before: 'purge', restarts: true },
  { disk: 'tmpfs', holds: 'retries', sizeBytes: 100 },
  { disk: 'tmpfs', holds: 'groups', restarts: true },
  { disk: 'tmpfs', holds: 'keys', sizeBytes: 50 },
  { disk: 'tmpfs', holds: 'keys', sizeBytes: 10, queueCount: 2, restarts: true },
  { disk: 'ext4', holds: 'dead', sizeMiB: 24 },
  { disk: 'tmpfs', holds: 'dead', before: 'purge', sizeMiB: 16 },
  { disk: 'tmpfs', holds: 'results' },
  { disk: 'tmpfs', holds: 'schedules' },
  { disk: 'tmpfs', holds: 'expiring' },
])('a full disk drains: %j', async ({ disk, sizeMiB = 32, ...input }, context) => {
  const folder = smallDisk(context, disk, sizeMiB);
  const path = join(folder, 'store');
  const fixture = new URL('./fixtures/drain-anything.mjs', import.meta.url);
  const script = startScript(fixture, { ...input, path, hog: join(folder, 'log') });
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
  const outcome = JSON.parse(script.lines[0]);
  expect(outcome).toMatchObject({ refusal: 'ERR_STORE_FULL', missingCount: 0 });
  expect(outcome.acceptedCount * ((input.sizeBytes ?? 200) + 200)).toBeGreaterThan((sizeMiB * MiB) / 4);
  expect(await verify(path)).toMatchObject({ ok: true });
});
