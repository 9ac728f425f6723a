const MAX_BYTES = 8 * 2 ** 20;
const MIN_BYTES = 16_384;
const RETRY_MS = 250;
/** A full disk takes pushes again once it has this much room. */
const RESUME_BYTES = 2 ** 18;

/** When a turn takes in the lanes, and how much of them. After a failed commit it waits, and tries with less. */
export class IntakeBudget {
  bytes = MAX_BYTES;
  #resumeAtMs = 0;
  #resumeBytes = RESUME_BYTES;

  /** A failed turn costs the engine its memory, so it does not try while there is plainly no room. */
  allows(steadyMs: number, hasRoom: (sizeBytes: number) => boolean): boolean {
    if (steadyMs < this.#resumeAtMs) return false;
    if (hasRoom(this.#resumeBytes)) return true;
    this.pauseUntil(steadyMs + RETRY_MS);
    return false;
  }

  pauseUntil(steadyMs: number): void {
    this.#resumeAtMs = steadyMs;
  }

  succeeded(): void {
    this.#resumeBytes = RESUME_BYTES;
    this.bytes = Math.min(MAX_BYTES, this.bytes * 2);
  }

  failed(steadyMs: number, writtenBytes: number): void {
    // A chain goes in whole, so the least that can be taken may still be large.
    if (this.bytes === MIN_BYTES) this.#resumeBytes = Math.max(RESUME_BYTES, writtenBytes);
    this.bytes = Math.max(MIN_BYTES, this.bytes / 8);
    this.pauseUntil(steadyMs + RETRY_MS);
  }
}
