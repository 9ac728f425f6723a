import { readdirSync, readFileSync } from 'node:fs';
import { join, relative } from 'node:path';

/** Every distinct match in any file of the folder, as `file: match`. */
export function grep(folder: string, pattern: RegExp): string[] {
  const found = new Set<string>();
  for (const entry of readdirSync(folder, { recursive: true, withFileTypes: true })) {
    const path = join(entry.parentPath, entry.name);
    for (const [match] of entry.isFile() ? contentsOf(path).matchAll(pattern) : [])
      found.add(`${relative(folder, path)}: ${match}`);
  }
  return [...found].sort();
}

function contentsOf(path: string): string {
  try {
    return readFileSync(path, 'latin1');
  } catch (error) {
    if ((error as { code?: string }).code === 'ENOENT') return '';
    throw error;
  }
}
