import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { invalidOption } from '../base/options.js';
import { type OpenOptions, open } from '../client/open.js';
import type { Store } from '../client/store.js';

/** A real store in a new folder. Closing it deletes the folder, and by default waits for nothing. */
export async function temporaryStore(options: Omit<OpenOptions, 'path' | 'create'> = {}): Promise<Store> {
  if ((options as Partial<OpenOptions> | null)?.path !== undefined) {
    throw invalidOption('temporaryStore: it makes its own folder, so leave out path.');
  }
  const path = mkdtempSync(join(tmpdir(), 'spillway-test-'));
  const remove = (): void => rmSync(path, { recursive: true, force: true, maxRetries: 5 });
  try {
    const store = await open({ ...options, path });
    const close = store.close.bind(store);
    store.close = (closeOptions) => close({ timeoutMs: 0, ...closeOptions }).finally(remove);
    return store;
  } catch (error) {
    remove();
    throw error;
  }
}
