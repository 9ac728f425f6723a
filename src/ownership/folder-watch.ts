import { SpillwayError } from '../base/errors.js';
import { isMissing, isNotFolder } from '../platform/errno.js';
import { type FileIdentity, fileIdentity } from '../platform/file-identity.js';

/**
 * Files that are in use, and must stay where they are. Writing to a deleted file succeeds, so only a look at its path
 * shows that nobody will find what was written. Holding a file open keeps its identity from being reused.
 */
export class FolderWatch {
  readonly #pinned = new Map<string, FileIdentity | undefined>();

  /** From now on `path` must lead to the same file. */
  pin(path: string): this {
    this.#pinned.set(path, fileIdentity(path));
    return this;
  }

  /** `path` must lead to some file, for one that its user replaces from time to time. */
  expect(path: string): this {
    this.#pinned.set(path, undefined);
    return this;
  }

  /** The first path that was deleted or replaced, if any. */
  findMissing(): string | undefined {
    for (const [path, pinned] of this.#pinned) {
      try {
        const found = fileIdentity(path);
        if (pinned && found !== pinned) return path;
      } catch (error) {
        // Any other error, as after dropping privileges, says nothing of the file.
        if (isMissing(error) || isNotFolder(error)) return path;
      }
    }
    return undefined;
  }
}

export function vanishedError(path: string): SpillwayError {
  return new SpillwayError(
    'ERR_DAMAGED',
    `${path} was deleted, moved or replaced while the store was open, so pushes are refused. ` +
      'Close the store and open it again.',
  );
}
