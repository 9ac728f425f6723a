import type { Region } from '../base/region.js';

/** Records on their way to a client, as views of the rows that hold them. A row stays as it is until they have been written. */
export class RecordRuns {
  count = 0;
  sizeBytes = 0;
  readonly #runs: Uint8Array[] = [];
  #region: Region | undefined;
  #start = 0;
  #end = 0;

  append(region: Region, offset: number, sizeBytes: number, count = 1): void {
    if (region !== this.#region || offset !== this.#end) {
      this.finish();
      this.#region = region;
      this.#start = offset;
    }
    this.#end = offset + sizeBytes;
    this.sizeBytes += sizeBytes;
    this.count += count;
  }

  finish(): Uint8Array[] {
    if (this.#region) this.#runs.push(this.#region.view(this.#start, this.#end));
    this.#region = undefined;
    return this.#runs;
  }
}
