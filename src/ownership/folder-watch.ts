import { type BigIntStats, statSync } from 'node:fs';
import { codeOf, SpillwayError } from '../base/errors.js';

/**
 * Files that are in use, and must stay where they are. Writing to a deleted file succeeds, so only a look at its path
 * shows that nobody will find what was written. Holding a file open keeps its inode number from being reused.
 */
export class FolderWatch {
  readonly #pinned = new Map<string, BigIntStats | undefined>();

  /** From now on `path` must lead to the same file. */
  pin(path: string): this {
    this.#pinned.set(path, statSync(path, { bigint: true }));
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
        const { dev, ino } = statSync(path, { bigint: true });
        if (pinned && (dev !== pinned.dev || ino !== pinned.ino)) return path;
      } catch (error) {
        // Any other error, as after dropping privileges, says nothing of the file.
        if (codeOf(error) === 'ENOENT' || codeOf(error) === 'ENOTDIR') return path;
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
