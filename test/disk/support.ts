import { execFileSync, spawnSync } from 'node:child_process';
import { mkdtempSync, rmdirSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { tempFolder } from '../support/store.js';

function succeeds(command, ...args) {
  return spawnSync(command, args).status === 0;
}

/** A filesystem of its own, unmounted when the test ends. Skips the test where mounting is not allowed. */
export function smallDisk({ skip }, type, sizeMiB) {
  const image = join(tempFolder(), 'image');
  const folder = mkdtempSync(join(tmpdir(), 'spillway-disk-'));
  const isMounted =
    type === 'tmpfs'
      ? succeeds('mount', '-t', 'tmpfs', '-o', `size=${sizeMiB}m`, 'tmpfs', folder)
      : succeeds('truncate', '-s', `${sizeMiB}m`, image) &&
        succeeds(`mkfs.${type}`, '-q', ...(type === 'btrfs' ? [] : ['-b', '4096', '-m', '0']), image) &&
        succeeds('mount', '-o', 'loop', image, folder);
  onTestFinished(() => {
    if (isMounted) execFileSync('umount', ['--lazy', folder]);
    rmdirSync(folder);
  });
  if (!isMounted) skip(`This user cannot mount ${type}.`);
  return folder;
}

/** Takes all the space that is left, as a runaway log would. */
export function fillDisk(file) {
  for (const sizeBytes of [2 ** 20, 4096]) {
    try {
      for (;;) writeFileSync(file, Buffer.alloc(sizeBytes), { flag: 'a' });
    } catch (error) {
      if (error.code !== 'ENOSPC') throw error;
    }
  }
}

/** A command prefix that injects faults into system calls. Skips the test where tracing is not allowed. */
export function injecting({ skip }, call, ...options) {
  const prefix = ['strace', '-f', '--seccomp-bpf', '-qq', '-e', `trace=${call}`];
  if (!succeeds(...prefix, 'true')) skip('strace is missing or may not trace.');
  const log = join(tempFolder(), 'calls');
  return { prefix: [...prefix, '-o', log, ...options], log };
}
