import { copyFileSync, linkSync, mkdirSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { messageOf } from '../base/errors.js';

export function damagedPath(folder: string): string {
  return join(folder, 'damaged');
}

/** Keeps damaged bytes for a person to look at, and returns a sentence that says where. Never throws. */
function keep(folder: string, name: string, write: (path: string) => void): string {
  const path = join(damagedPath(folder), name);
  try {
    mkdirSync(damagedPath(folder), { recursive: true, mode: 0o700 });
    write(path);
    return `A copy is kept as ${path}.`;
  } catch (error) {
    return `No copy could be kept: ${messageOf(error)}.`;
  }
}

export function keepBytes(folder: string, name: string, bytes: Uint8Array): string {
  return keep(folder, name, (path) => writeFileSync(path, bytes, { mode: 0o600 }));
}

export function keepFile(folder: string, source: string): string {
  return keep(folder, `${Date.now()}-${basename(source)}`, (path) => copyFileSync(source, path));
}

/** For a file that is about to be replaced: a second name costs no space, and a crash leaves it under both. */
export function keepOriginal(folder: string, source: string): string {
  return keep(folder, `${Date.now()}-${basename(source)}`, (path) => {
    try {
      linkSync(source, path);
    } catch {
      copyFileSync(source, path);
    }
  });
}
