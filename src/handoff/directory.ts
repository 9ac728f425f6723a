/**
 * A place in a folder. An object is a folder with one file in it, because a rename replaces a file but never a folder
 * that holds something. That takes no lock and no hard link, so a network filesystem will do.
 */
import { randomUUID } from 'node:crypto';
import { readdir, readFile, rename, rm, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { wallMs } from '../base/clock.js';
import { checkValue, matching } from '../base/options.js';
import { isAlreadyThere, isForbidden, isMissing, isNotEmpty, isNotFolder } from '../platform/errno.js';
import { makeSharedFolder, syncSharedFolder, writeSharedFile } from '../platform/shared-folder.js';
import { checked } from './checked.js';
import type { Place } from './place.js';

const PATH = matching("a folder's path", /^(?![a-z][a-z\d+.-]+:\/\/)[^\0]+$/i);
const CONTENT = 'spillway-object';
/** Begins the name of a folder that is being written or removed. */
const TEMPORARY = '.spillway-temporary-';
/** A writer that is still at work after so long fails, and nothing worse. */
const ABANDONED_AFTER_MS = 3_600_000;

/** The folder is made if need be, but not those above it: a volume that is not mounted must not pass for an empty one. */
export function directory(path: string): Place {
  checkValue('directory', 'path', path, PATH);
  return checked(new Directory(resolve(path)));
}

class Directory implements Place {
  readonly description: string;
  readonly #root: string;

  constructor(root: string) {
    this.description = root;
    this.#root = root;
  }

  async list(signal: AbortSignal): Promise<string[]> {
    const names: string[] = [];
    for (const name of (await readdir(this.#root).catch((error) => this.#unlessAbsent(error))) ?? []) {
      signal.throwIfAborted();
      if (name.startsWith(TEMPORARY)) await this.#sweep(name);
      else if (name !== 'lost+found' && (await this.#fileOf(name).catch(isForbiddenOrThrow))) names.push(name);
    }
    return names;
  }

  async read(name: string, signal: AbortSignal): Promise<Uint8Array | undefined> {
    const file = await this.#fileOf(name);
    return file === undefined ? undefined : readFile(file, { signal }).catch((error) => this.#unlessAbsent(error));
  }

  async create(name: string, bytes: Uint8Array, signal: AbortSignal): Promise<boolean> {
    await this.#makeRoot();
    const draft = this.#temporaryPath();
    try {
      await makeSharedFolder(draft);
      await writeSharedFile(join(draft, CONTENT), bytes, signal);
      await syncSharedFolder(draft);
      signal.throwIfAborted();
      if (!(await this.#publish(draft, name, bytes, signal))) return false;
      await syncSharedFolder(this.#root);
      return true;
    } finally {
      await remove(draft);
    }
  }

  async delete(name: string, signal: AbortSignal): Promise<void> {
    if ((await this.#fileOf(name)) === undefined) return;
    signal.throwIfAborted();
    await this.#discard(name);
    await syncSharedFolder(this.#root);
  }

  async #publish(draft: string, name: string, bytes: Uint8Array, signal: AbortSignal): Promise<boolean> {
    try {
      await rename(draft, join(this.#root, name));
      return true;
    } catch (error) {
      // Whatever the error: NFS may repeat a rename that has worked, and report how the second one went.
      const found = await this.read(name, signal);
      if (found) return Buffer.compare(found, bytes) === 0;
      if (isNotEmpty(error) || isNotFolder(error)) return false;
      throw error;
    }
  }

  /** Its name is synced each time, since whoever made it may not have got that far. */
  async #makeRoot(): Promise<void> {
    await makeSharedFolder(this.#root).catch((error) => {
      if (!isAlreadyThere(error)) throw error;
    });
    await syncSharedFolder(dirname(this.#root)).catch(isForbiddenOrThrow);
  }

  /** Where an object's bytes are. A plain file that someone else put there is its own. */
  async #fileOf(name: string): Promise<string | undefined> {
    const path = join(this.#root, name);
    try {
      const entry = await stat(path);
      if (!entry.isDirectory()) return entry.isFile() ? path : undefined;
      await stat(join(path, CONTENT));
      return join(path, CONTENT);
    } catch (error) {
      return this.#unlessAbsent(error);
    }
  }

  /** Renamed first. Emptied where it is, a draft could be published without its file. */
  async #discard(name: string): Promise<void> {
    const doomed = this.#temporaryPath();
    await rename(join(this.#root, name), doomed).catch((error) => this.#unlessAbsent(error));
    await remove(doomed);
  }

  async #sweep(name: string): Promise<void> {
    try {
      if (wallMs() - (await stat(join(this.#root, name))).mtimeMs > ABANDONED_AFTER_MS) await this.#discard(name);
    } catch {
      // It is gone already, or this user may only read.
    }
  }

  async #unlessAbsent(error: unknown): Promise<undefined> {
    if (!isMissing(error)) throw error;
    await stat(dirname(this.#root));
  }

  #temporaryPath(): string {
    return join(this.#root, TEMPORARY + randomUUID());
  }
}

/** What cannot be removed now is swept later. */
function remove(path: string): Promise<void> {
  return rm(path, { recursive: true, force: true }).catch(() => {});
}

function isForbiddenOrThrow(error: unknown): true {
  if (!isForbidden(error)) throw error;
  return true;
}
