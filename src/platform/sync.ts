/** What makes a file, or a name in a folder, outlive a power cut. */
import { fsyncSync } from 'node:fs';
import { withFile } from './open-file.js';

export function syncFile(path: string): void {
  withFile(path, 'read', fsyncSync);
}

/** The names in the folder, and not the folder's own. */
export function syncFolder(path: string): void {
  withFile(path, 'folder', fsyncSync);
}
