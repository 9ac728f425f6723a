import type { Region } from '../../base/region.js';
import { dueAt, Kind, kindAt, queueKeyAt } from '../../ring/envelope.js';
import type { Producer } from '../../ring/producer.js';

const CHECKPOINT_BYTES = 4096;
/** About what a new queue takes of the disk. The first of them are within the slack of the bound. */
const DECLARATION_BYTES = 1024;
const FREE_DECLARATIONS = 1024;

type Checkpoint = Readonly<{ position: number; keptBytes: number; declarationCount: number }>;
export type QueueBytes = { allBytes: number; delayedBytes: number };

const NONE: Readonly<QueueBytes> = { allBytes: 0, delayedBytes: 0 };

/** What this thread has pushed and the engine has not yet counted, as of a head of its lane. */
export class UnreadPushes {
  /** Since the lane was taken. Kept bytes are those that the engine may not drop. */
  keptBytes = 0;
  declarationCount = 0;
  readonly #producer: Producer;
  readonly #checkpoints: Checkpoint[];
  #inSideFiles: (QueueBytes & { readonly position: number; readonly queueKey: number })[] = [];
  readonly #byQueue = new Map<number, QueueBytes>();
  #scannedFrom = -1;
  #scannedTo = 0;

  constructor(producer: Producer) {
    this.#producer = producer;
    // What an earlier holder left in the lane counts too.
    const head = producer.head();
    this.#checkpoints = [{ position: head, keptBytes: 0, declarationCount: 0 }];
    this.keptBytes = producer.unreadBytes(head);
  }

  /** Exact if all pushes are kept or none; else too high by what lies between two looks at the limits. */
  keptSince(head: number): number {
    const { position } = this.#producer;
    const checkpoints = this.#checkpoints;
    const { keptBytes, declarationCount } = this;
    if (position - checkpoints[checkpoints.length - 1].position >= CHECKPOINT_BYTES || position === head) {
      checkpoints.push({ position, keptBytes, declarationCount });
    }
    while (checkpoints.length > 1 && checkpoints[1].position <= head) checkpoints.shift();
    const newQueueCount = Math.max(0, declarationCount - checkpoints[0].declarationCount - FREE_DECLARATIONS);
    const unreadBytes = Math.min(keptBytes - checkpoints[0].keptBytes, this.#producer.unreadBytes(head));
    return unreadBytes + newQueueCount * DECLARATION_BYTES;
  }

  /** A chain that has just gone to a side file. */
  noteSideFile(queueKey: number, allBytes: number, delayedBytes: number): void {
    const head = this.#producer.head();
    this.#inSideFiles = this.#inSideFiles.filter(({ position }) => position > head);
    this.#inSideFiles.push({ position: this.#producer.position, queueKey, allBytes, delayedBytes });
  }

  /** Exact, by reading the lane, so only for a queue that is near a limit. */
  ofQueue(queueKey: number, head: number): Readonly<QueueBytes> {
    if (head !== this.#scannedFrom) {
      this.#byQueue.clear();
      this.#scannedFrom = head;
      this.#scannedTo = head;
    }
    this.#producer.visitUnread(this.#scannedTo, this.#count);
    this.#scannedTo = this.#producer.position;
    let { allBytes, delayedBytes } = this.#byQueue.get(queueKey) ?? NONE;
    for (const chain of this.#inSideFiles) {
      if (chain.queueKey !== queueKey || chain.position <= head) continue;
      allBytes += chain.allBytes;
      delayedBytes += chain.delayedBytes;
    }
    return { allBytes, delayedBytes };
  }

  readonly #count = (region: Region, offset: number, sizeBytes: number): void => {
    if (kindAt(region, offset) === Kind.declaration) return;
    const queueKey = queueKeyAt(region, offset);
    let bytes = this.#byQueue.get(queueKey);
    if (!bytes) {
      bytes = { allBytes: 0, delayedBytes: 0 };
      this.#byQueue.set(queueKey, bytes);
    }
    bytes.allBytes += sizeBytes;
    if (dueAt(region, offset) !== 0) bytes.delayedBytes += sizeBytes;
  };
}
