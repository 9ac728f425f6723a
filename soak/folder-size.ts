import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';

const LOOK_EVERY_MS = 20;

/** Watches the size of a store's folder, less its lanes. The result stops that, and returns the largest that was seen. */
export function watchFolderSize(path: string): () => number {
  let peakBytes = 0;
  const look = (): void => {
    const names = readdirSync(path, { recursive: true, encoding: 'utf8' }).filter((name) => !name.startsWith('lanes'));
    const sizes = names.map((name) => statSync(join(path, name), { throwIfNoEntry: false })?.size ?? 0);
    peakBytes = Math.max(
      peakBytes,
      sizes.reduce((sum, size) => sum + size, 0),
    );
  };
  const timer = setInterval(look, LOOK_EVERY_MS).unref();
  return () => {
    clearInterval(timer);
    return peakBytes;
  };
}
