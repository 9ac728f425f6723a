/** The queues in which inlets keep their receipts. Removing one could repeat a batch, so users neither see nor reach them. */
const PREFIX = 'spillway-outbox-';
const PATTERN = new RegExp(`^${PREFIX}[0-9a-f]{16}$`);

/** `sourceId` has 16 hexadecimal digits. */
export function receiptQueueOf(sourceId: string): string {
  return PREFIX + sourceId;
}

export function isReceiptQueue(name: string): boolean {
  return PATTERN.test(name);
}
