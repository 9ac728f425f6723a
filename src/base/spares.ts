/**
 * Memory that a drain uses again. V8 lets tens of MiB of dead batches pile up before it collects them, and grows the
 * application's young generation to its largest for their sake.
 */
import { setTimeout } from './clock.js';

const KEPT_MAX = 8;
/** So that a thread keeps none once its drain has ended. */
const KEPT_MS = 1000;
/** Smaller buffers are not worth keeping. Larger ones are multiples of this, so that one fits the next batch too. */
const BUFFER_STEP_BYTES = 2 ** 16;

export class Spares<Item> {
  #items: Item[] = [];
  #timer: NodeJS.Timeout | undefined;

  take(): Item | undefined {
    return this.#items.pop();
  }

  /** Nothing may use it afterwards. */
  giveBack(item: Item): void {
    if (this.#items.length < KEPT_MAX) this.#items.push(item);
    this.#timer = this.#timer?.refresh() ?? setTimeout(this.#clear, KEPT_MS).unref();
  }

  readonly #clear = (): void => {
    this.#items = [];
    this.#timer = undefined;
  };
}

const buffers = new Spares<ArrayBufferLike>();

/** As `Buffer.allocUnsafe`. */
export function takeBuffer(sizeBytes: number): Buffer {
  if (sizeBytes < BUFFER_STEP_BYTES) return Buffer.allocUnsafe(sizeBytes);
  const spare = buffers.take();
  if (spare && spare.byteLength >= sizeBytes && spare.byteLength <= 2 * sizeBytes)
    return Buffer.from(spare, 0, sizeBytes);
  return Buffer.allocUnsafeSlow(Math.ceil(sizeBytes / BUFFER_STEP_BYTES) * BUFFER_STEP_BYTES).subarray(0, sizeBytes);
}

/** For a view of what `takeBuffer` gave, of which `usedBytes` were used. */
export function giveBackBuffer({ buffer }: Uint8Array, usedBytes: number): void {
  if (usedBytes >= BUFFER_STEP_BYTES) buffers.giveBack(buffer);
}
