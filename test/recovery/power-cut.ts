import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const PAGE_BYTES = 4096;

/** All but the data file. */
export function snapshot(folder) {
  const inside = (name) => readdirSync(join(folder, name)).map((file) => join(name, file));
  const names = ['ring', ...inside('lanes'), ...inside('side')];
  return new Map(names.map((name) => [name, readFileSync(join(folder, name))]));
}

/**
 * Leaves each page as it was in any one of the snapshots. A side file may also be gone, or back. A journal is synced,
 * except for a write that came between the last two.
 */
export function cutPower(folder, all, random) {
  const staleShare = random();
  for (const name of new Set(all.flatMap((files) => [...files.keys()]))) {
    const snapshots = name.endsWith('.journal') ? all.slice(-2) : all;
    const pick = () => (random() < staleShare ? snapshots[Math.floor(random() * snapshots.length)] : snapshots.at(-1));
    const sizeBytes = pick().get(name)?.length;
    rmSync(join(folder, name), { force: true });
    if (sizeBytes === undefined) continue;
    const bytes = Buffer.alloc(sizeBytes);
    for (let at = 0; at < sizeBytes; at += PAGE_BYTES)
      pick()
        .get(name)
        ?.copy(bytes, at, at, at + PAGE_BYTES);
    writeFileSync(join(folder, name), bytes);
  }
}
