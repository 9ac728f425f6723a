import type { Piece, RecordsHead } from '../../base/parcel.js';
import { Region } from '../../base/region.js';
import type { Answer } from '../../ipc/calls.js';
import { failureAt, hasExtras, hasKin } from '../../ring/envelope.js';
import { sizeAt } from '../../ring/record.js';
import { parseReference } from '../../wal/failures.js';
import type { QueueState } from '../queues/queue-state.js';

const PART_BYTES = 4 * 2 ** 20;
/** A taker sends a piece to its engine whole, however little of it there is room for. */
const PIECE_BYTES = 2 ** 18;
/** About what a piece's head takes, so that a part of many small queues ends too. */
const HEAD_BYTES = 1024;

/** Collects one part. It copies the records, since their rows do not last from one turn to the next. */
export class PartWriter {
  /** In all parts so far. */
  messageCount = 0;
  /** Set if some of the store could not be read. */
  shortfall: string | undefined;
  #pieces: Piece[] = [];
  #buffer: Region | undefined;
  #recordBytes = 0;
  #otherBytes = 0;
  #open: (Piece & RecordsHead) | undefined;
  /** The last records, while they are neighbours that are yet to be copied. */
  #run: { region: Region; start: number; end: number } | undefined;

  get isFull(): boolean {
    // A batch is one piece, so it cannot go on in the next part.
    return this.#recordBytes + this.#otherBytes >= PART_BYTES && !this.#open?.batch;
  }

  /** All records until `endPiece` that are given the same `batch` are one piece. */
  addRecord(
    queue: QueueState,
    kind: RecordsHead['kind'],
    region: Region,
    offset: number,
    batch?: RecordsHead['batch'],
  ): void {
    const copy = kind !== 'ends' && hasKin(region, offset) ? queue.orphaned(region, offset) : undefined;
    this.#add(queue, kind, copy ?? region, copy ? 0 : offset, batch);
  }

  #add(
    queue: QueueState,
    kind: RecordsHead['kind'],
    region: Region,
    offset: number,
    batch: RecordsHead['batch'],
  ): void {
    let piece = this.#open;
    if (!piece || (piece.sizeBytes >= PIECE_BYTES && !batch)) {
      piece = { queueKey: queue.key, queue: queue.row.name, kind, count: 0, sizeBytes: 0, failures: {}, batch };
      this.add(piece, 0);
      this.#open = piece;
    }
    const sizeBytes = sizeAt(region, offset);
    if (region !== this.#run?.region || offset !== this.#run.end) this.copy();
    this.#run ??= { region, start: offset, end: offset };
    this.#run.end += sizeBytes;
    this.#recordBytes += sizeBytes;
    if (kind !== 'ends') this.messageCount++;
    piece.count++;
    piece.sizeBytes += sizeBytes;
    const stored = hasExtras(region, offset) ? failureAt(region, offset) : '';
    const hash = stored === '' ? 0 : parseReference(stored).hash;
    if (hash === 0 || piece.failures[hash]) return;
    const text = queue.dead.errorOf(stored);
    const { failedAt: _, ...failure } = JSON.parse(text);
    piece.failures[hash] = failure;
    this.#otherBytes += text.length;
  }

  add(piece: Piece, sizeBytes: number): void {
    this.#pieces.push(piece);
    this.#otherBytes += HEAD_BYTES + sizeBytes;
  }

  /** Before records of another queue or kind. */
  endPiece(): void {
    this.copy();
    this.#open = undefined;
  }

  /** Before the rows of the records so far are let go. */
  copy(): void {
    if (!this.#run) return;
    const { region, start, end } = this.#run;
    const copiedBytes = this.#recordBytes - (end - start);
    if (this.#recordBytes > (this.#buffer?.bytes.length ?? 0)) {
      const larger = Region.allocate(Math.max(PART_BYTES + PIECE_BYTES, Math.ceil(1.25 * this.#recordBytes)));
      this.#buffer?.bytes.copy(larger.bytes, 0, 0, copiedBytes);
      this.#buffer = larger;
    }
    (this.#buffer as Region).copyFrom(region, start, end - start, copiedBytes);
    this.#run = undefined;
  }

  /** Starts the next part, in the same memory: the leaver asks for that only once it has all of this one. */
  take(): Omit<Answer<'readPart'>, 'isLast'> {
    this.endPiece();
    const part = { pieces: this.#pieces, records: this.#buffer ? [this.#buffer.view(0, this.#recordBytes)] : [] };
    this.#pieces = [];
    this.#recordBytes = 0;
    this.#otherBytes = 0;
    return part;
  }
}
