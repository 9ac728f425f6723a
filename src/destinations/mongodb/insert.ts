/** The two ways to insert a batch: in a transaction with its mark, or, on a server that has none, by `_id` alone. */
import type { Collection, Document, MongoBulkWriteError } from 'mongodb';
import { performance } from '../../base/clock.js';
import { RejectedError, type SendContext } from '../contract.js';
import { SEARCH_MS } from '../database.js';
import { idsOf } from '../prepare.js';
import { type Part, partsWithin } from '../size-limit.js';
import { type Entry, sizeOf } from './document.js';
import { type Link, type Mark, WRITE_CONCERN } from './link.js';
import { DUPLICATE_KEY, type Fault, faultsIn, isFromServer, reasonOf } from './send-error.js';

const TRANSACTION = { writeConcern: WRITE_CONCERN, readConcern: 'local', readPreference: 'primary' } as const;
/** A transaction ends at its first refusal, so a search for more sends few documents at a time. */
const SEARCH_COUNT = 50;

const documentsOf = (entries: readonly Entry[]) => entries.map(({ document }) => document as { _id: string });

/** Ask for the next part only once the server has answered the last, since that restarts the deadline. */
function* partsOf({ limit }: Link, entries: readonly Entry[]): Generator<Part> {
  for (const part of partsWithin(limit.maxBytes, entries.length, (index) => sizeOf(entries[index].document))) {
    yield part;
    if (limit.maxBytes < Infinity) limit.partAnswered();
  }
}

export async function insertById(
  link: Link,
  entries: readonly Entry[],
  confirm: SendContext['confirm'],
): Promise<void> {
  let faults: Fault[] = [];
  for (const [start, end] of partsOf(link, entries)) {
    const part = entries.slice(start, end);
    let own: Fault[] = [];
    try {
      await link.collection.insertMany(documentsOf(part), { ordered: false });
    } catch (error) {
      own = faultsIn(error, start);
      if (own.length === 0 || (error as MongoBulkWriteError).insertedCount + own.length < part.length) throw error;
      faults = faults.concat(own);
    }
    if (part.length === entries.length) continue;
    // If a later part fails, a repeat of these would clash on the user's own `_id`.
    const refused = new Set(own.map(({ index }) => entries[index]));
    confirm(idsOf(part.filter((entry) => !refused.has(entry))));
  }
  if (faults.length === 0) return;
  const repeats = await repeatsAmong(link, entries, faults);
  const refused = faults.filter(({ index }) => !repeats.has(entries[index].id));
  if (refused.length === 0) return;
  const reasons = new Map(refused.map((fault) => [entries[fault.index].id, reasonOf(fault)]));
  const delivered = idsOf(entries).filter((id) => !reasons.has(id));
  throw new RejectedError([...reasons.keys()], reasons, { delivered });
}

/** `onCommit` is called at the point from which the batch may have been stored. */
export async function insertOnce(
  link: Link,
  marks: Collection<Mark>,
  entries: readonly Entry[],
  { epoch, number }: SendContext['batch'],
  onCommit: () => void,
): Promise<void> {
  const { session } = link;
  const _id = { collection: link.collection.collectionName, epoch };
  if (link.epochs.isNew(epoch)) await takeOver(link, marks, _id);
  for (let left = entries; ; ) {
    session.startTransaction(TRANSACTION);
    // A write even for a repeat, so that the commit waits until a majority has the earlier one.
    const update = {
      $max: { number },
      $currentDate: { usedAt: true },
      $set: { session: session.id as Document },
    } as const;
    const before = await marks.findOneAndUpdate({ _id }, update, { upsert: true, session });
    const fault = (before?.number ?? -1) < number ? await firstFault(link, left) : undefined;
    if (!fault) break;
    await session.abortTransaction();
    const repeats = await repeatsAmong(link, left, [fault]);
    if (repeats.size === 0) throw await rejectionFrom(link, left, fault);
    left = left.filter(({ id }) => !repeats.has(id));
  }
  onCommit();
  await session.commitTransaction();
}

/** A transaction outlives its connection by a minute, and holds the mark. So the mark says whose session to end. */
async function takeOver({ client, session }: Link, marks: Collection<Mark>, _id: Mark['_id']): Promise<void> {
  const last = await marks.findOne({ _id });
  try {
    if (last) await client.db('admin').command({ killSessions: [last.session] });
  } catch (error) {
    // Shared hosts refuse the command. The update below then waits for that minute, if a transaction was left open.
    if (!isFromServer(error)) throw error;
  }
  const update = { $currentDate: { usedAt: true }, $set: { session: session.id as Document } } as const;
  await marks.updateOne({ _id }, update, { upsert: true });
}

async function firstFault(link: Link, entries: readonly Entry[]): Promise<Fault | undefined> {
  for (const [start, end] of partsOf(link, entries)) {
    try {
      await link.collection.insertMany(documentsOf(entries.slice(start, end)), { session: link.session });
    } catch (error) {
      const [fault] = faultsIn(error, start);
      if (!fault) throw error;
      return fault;
    }
  }
  return undefined;
}

/** Looks for more culprits behind the first, in transactions that it aborts, so that each does not cost a whole batch. */
async function rejectionFrom(link: Link, entries: readonly Entry[], first: Fault): Promise<RejectedError> {
  const reasons = new Map([[entries[first.index].id, reasonOf(first)]]);
  const deadlineMs = performance.now() + SEARCH_MS;
  for (let start = first.index + 1; start < entries.length && performance.now() < deadlineMs; ) {
    link.session.startTransaction(TRANSACTION);
    const fault = await firstFault(link, entries.slice(start, start + SEARCH_COUNT));
    await link.session.abortTransaction();
    if (fault) reasons.set(entries[start + fault.index].id, reasonOf(fault));
    start += fault ? fault.index + 1 : SEARCH_COUNT;
  }
  return new RejectedError([...reasons.keys()], reasons, { nothingSent: true });
}

/** The messages that are stored already, under their own ids. A taken key may be another index's, or the user's `_id`. */
async function repeatsAmong(link: Link, entries: readonly Entry[], faults: readonly Fault[]): Promise<Set<string>> {
  const hasOwnId = ({ id, document }: Entry): boolean => document._id === id;
  const refused = faults.filter(
    ({ code, errmsg }) => code === DUPLICATE_KEY && /^[^{]* index: _id_ /.test(errmsg ?? ''),
  );
  // These count even if a consumer has deleted them since.
  const repeats = new Set(idsOf(refused.map(({ index }) => entries[index]).filter(hasOwnId)));
  for (const [start, end] of partsOf(link, entries)) {
    const ids = idsOf(entries.slice(start, end).filter(hasOwnId));
    const stored = await link.collection.find({ _id: { $in: ids } }, { projection: { _id: 1 } }).toArray();
    for (const { _id } of stored) repeats.add(_id);
  }
  return repeats;
}
