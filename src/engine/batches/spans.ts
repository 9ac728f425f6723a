/** Batches whose messages did not come from the front of the line, but from a forwarder's tap. */
import { idTicketAt } from '../../ring/envelope.js';
import { RecordState } from '../../wal/block.js';
import type { BatchRow, Span } from '../../wal/schema.js';
import type { Place } from '../jobs/suspects.js';
import type { QueueState } from '../queues/queue-state.js';

/**
 * The number of a row of messages that may have been sent just before a power cut, in batches that are no longer known.
 * Each is sent alone, with its ticket as its number, so that the destination skips exactly those that it has.
 */
export const UNSPLIT = -1;

/** Holds the record, and adds its address to `spans`. */
export function holdInSpans(queue: QueueState, { block, index }: Place, spans: Span[]): void {
  queue.backlog.hold(block, index);
  const sequence = block.sequenceAt(index);
  const start = block.firstIndexAt(index);
  const last = spans.at(-1);
  if (last?.[1] === sequence && last[3] === start) spans[spans.length - 1] = [last[0], sequence, last[2], start + 1];
  else spans.push([block.rank, sequence, start, start + 1]);
}

/** The batch may have its first messages already, from an intake that was cut short. */
export function holdAsBatch(queue: QueueState, name: Omit<BatchRow, 'spans'>, places: readonly Place[]): void {
  const { batches } = queue.edit();
  let batch = batches.find(({ epoch, number }) => epoch === name.epoch && number === name.number);
  if (!batch) {
    batch = { ...name, spans: [] };
    batches.push(batch);
  }
  const spans = [...batch.spans];
  for (const place of places) holdInSpans(queue, place, spans);
  batch.spans = spans;
}

/** Makes a batch of the first address of an `UNSPLIT` row, unless its message has gone. */
export function splitOffFirst(queue: QueueState, epoch: string): void {
  const { batches } = queue.edit();
  const place = batches.findIndex((batch) => batch.epoch === epoch && batch.number === UNSPLIT);
  const whole = batches[place];
  const [[rank, sequence, start, end], ...others] = whole.spans;
  const first: Span = [rank, sequence, start, start + 1];
  whole.spans = start + 1 < end ? [[rank, sequence, start + 1, end], ...others] : others;
  if (whole.spans.length === 0) batches.splice(place, 1);
  queue.backlog.eachIn(first, RecordState.HELD, ({ region, offsets }, index) => {
    batches.splice(place, 0, { ...whole, number: idTicketAt(region, offsets[index]), spans: [first] });
  });
}
