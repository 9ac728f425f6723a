/**
 * The engine's side of taking a parcel in. What a step has taken is noted in the store's holds, in the commit that stores
 * it, so nothing is taken twice.
 */
import type { Failure } from '../../base/failure.js';
import type { PartEntry, Piece, RecordsHead } from '../../base/parcel.js';
import { Region } from '../../base/region.js';
import type { Answer, Obstacle, Request } from '../../ipc/calls.js';
import { failureAt, hasExtras, idTicketAt, ORIGIN_HEADER_BYTES, queueKeyOf, withExtras } from '../../ring/envelope.js';
import { sizeAt } from '../../ring/record.js';
import { parseReference } from '../../wal/failures.js';
import { isTakingIn, readHolds, readUnscheduled, writeHolds } from '../../wal/holds.js';
import { SPAN_TICKETS } from '../../wal/origins.js';
import { scheduleBytesOf } from '../../wal/schedules.js';
import { DEDUPE_FIELDS, newQueueRow, type ReadonlyRow, usedBytesOf } from '../../wal/schema.js';
import { Table } from '../../wal/tables.js';
import { holdAsBatch } from '../batches/spans.js';
import type { Context } from '../context.js';
import type { Catalog } from '../queues/catalog.js';
import { findMessages, type InBacklog } from '../queues/lookup.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Quotas } from '../queues/quotas.js';

/** Taking in stops at this share of a limit. The rest is for the store's own pushes. */
const LIMIT_SHARE = 3 / 4;
/** Keys cost a turn many times what bytes do. */
const KEY_PAGES_MAX = 500;

type Offered = Request<'takeIn'>['pieces'][number];

export function scheduleHashOf(queueKey: number, name: string): number {
  return queueKeyOf(`${queueKey} ${name}`);
}

export class Taking {
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #quotas: Quotas;
  readonly #takeTickets: (count: number) => number;
  /** In this step. */
  #takenBytes = 0;
  #obstacle: Obstacle | undefined;

  constructor(context: Context, catalog: Catalog, quotas: Quotas, takeTickets: (count: number) => number) {
    this.#context = context;
    this.#catalog = catalog;
    this.#quotas = quotas;
    this.#takeTickets = takeTickets;
  }

  get #hasRoom(): boolean {
    this.#catalog.updateSums();
    const { usedBytes, maxBytes } = this.#quotas.storeUse();
    return this.#context.mayWrite && this.#context.room.mayGrow && usedBytes < maxBytes * LIMIT_SHARE;
  }

  holds({ change, blocked = [] }: Request<'holds'>): Answer<'holds'> {
    const { rows } = this.#context;
    const stored = readHolds(rows);
    const holds = change?.revision === stored.revision ? writeHolds(rows, change) : stored;
    if (isTakingIn(stored) && !isTakingIn(holds)) this.#catalog.families.checkArrivals();
    return {
      holds,
      hasRoom: this.#hasRoom,
      blocked: blocked.filter(([key, size]) => this.#obstacleIn(this.#catalog.rowOf(key) ?? newQueueRow(), size)),
    };
  }

  /** Takes the pieces in order, up to the first item that meets an obstacle. */
  takeIn({ revision, parcel, part, pieces }: Request<'takeIn'>): Answer<'takeIn'> {
    const { rows, queuesPerTurn } = this.#context;
    const holds = readHolds(rows);
    const hold = holds.list.find((each) => each.parcel === parcel && !each.isGivenUp);
    const entry = hold?.left.find(({ number }) => number === part);
    if (holds.revision !== revision || !entry) return { holds };
    if (!this.#hasRoom) return { holds, obstacle: { kind: 'store', queueKey: 0, sizeBytes: 0 } };
    this.#takenBytes = 0;
    this.#obstacle = undefined;
    for (const offered of pieces.slice(0, queuesPerTurn)) {
      this.#takePiece(offered, entry);
      if (this.#obstacle) break;
    }
    return { holds: this.#takenBytes > 0 ? writeHolds(rows, holds) : holds, obstacle: this.#obstacle };
  }

  #takePiece({ index, piece, records }: Offered, entry: PartEntry): void {
    const queue = this.#catalog.byKey(piece.queueKey);
    if (piece.queue !== null) queue.declare(piece.queue);
    entry.takenCounts ??= [];
    while (entry.takenCounts.length <= index) entry.takenCounts.push(0);
    const from = entry.takenCounts[index];
    const beforeBytes = queue.usedBytes;
    entry.takenCounts[index] =
      piece.kind === 'schedules' || piece.kind === 'keys'
        ? this.#takeOthers(queue, piece, from)
        : piece.kind === 'ends'
          ? this.#takeEnds(queue, piece, Region.of(records), from, entry)
          : this.#takeRecords(queue, piece, Region.of(records), from, entry);
    queue.usage.pushedBytes += Math.max(0, queue.usedBytes - beforeBytes);
    this.#catalog.count(queue);
  }

  /** A schedule of the store's own stays as it is. Returns how far it got. */
  #takeOthers(queue: QueueState, piece: Exclude<Piece, RecordsHead>, from: number): number {
    let index = from;
    if (piece.kind === 'keys') {
      for (; index < piece.count && this.#admits(queue, DEDUPE_FIELDS * 8); index++)
        queue.keys.dedupe.addTaken(piece.keys[index]);
      return index;
    }
    const unscheduled = readUnscheduled(this.#context.rows);
    for (; index < piece.count && this.#admits(queue, scheduleBytesOf(piece.schedules[index])); index++) {
      const { name } = piece.schedules[index];
      if (!queue.schedules.get(name) && !unscheduled.includes(scheduleHashOf(queue.key, name)))
        queue.schedules.put(piece.schedules[index], undefined);
    }
    return index;
  }

  #takeEnds(queue: QueueState, { count }: RecordsHead, region: Region, from: number, entry: PartEntry): number {
    let index = 0;
    for (let offset = 0; index < count; index++, offset += sizeAt(region, offset)) {
      if (index < from) continue;
      if (!this.#admits(queue, sizeAt(region, offset))) break;
      this.#catalog.families.arrive(queue, region, offset);
      entry.sizeBytes = Math.max(0, entry.sizeBytes - sizeAt(region, offset));
    }
    return index;
  }

  #takeRecords(queue: QueueState, piece: RecordsHead, region: Region, from: number, entry: PartEntry): number {
    const { batch, count } = piece;
    if (batch && !this.#admits(queue, piece.sizeBytes + count * ORIGIN_HEADER_BYTES)) return from;
    let offset = 0;
    for (let index = 0; index < from; index++) offset += sizeAt(region, offset);
    const firstTicket = Math.ceil(this.#takeTickets(count - from + SPAN_TICKETS) / SPAN_TICKETS) * SPAN_TICKETS;
    const origins: number[] = [];
    for (; from + origins.length < count; offset += sizeAt(region, offset)) {
      const sizeBytes = sizeAt(region, offset);
      if (!batch && !this.#admits(queue, sizeBytes + ORIGIN_HEADER_BYTES)) break;
      const origin = idTicketAt(region, offset);
      const failure = hasExtras(region, offset) ? this.#keepError(queue, piece, failureAt(region, offset)) : '';
      const ticket = firstTicket + origins.push(origin) - 1;
      const record = withExtras(region, offset, { origin, failure }, this.#context.rows.salt, ticket);
      queue.adopt(record, batch ? 'batch' : piece.kind === 'dead' ? 'dead' : 'messages');
      entry.messageCount = Math.max(0, entry.messageCount - 1);
      entry.sizeBytes = Math.max(0, entry.sizeBytes - sizeBytes);
    }
    if (origins.length === 0) return from;
    queue.origins.add(firstTicket, origins);
    const { row } = this.#catalog;
    row.ticket = Math.max(row.ticket, firstTicket + origins.length);
    if (batch) {
      const tickets = origins.map((_, index) => firstTicket + index);
      const { found } = findMessages(queue, tickets, ([table]) => table === Table.BLOCK);
      holdAsBatch(queue, { ...batch, onceOnly: true }, found as InBacklog[]);
    }
    return from + origins.length;
  }

  /** What the record stores here in place of its reference to the other store's error. */
  #keepError(queue: QueueState, { failures }: RecordsHead, stored: string): string {
    const { hash, failedAt } = parseReference(stored);
    const failure: Failure | undefined = failures[hash];
    return failure ? queue.dead.adoptError(failure, failedAt, queue.storeBytes) : stored;
  }

  #admits(queue: QueueState, sizeBytes: number): boolean {
    const kind = this.#obstacleTo(queue, sizeBytes);
    this.#obstacle = kind && { kind, queueKey: queue.key, sizeBytes };
    if (kind) return false;
    this.#takenBytes += sizeBytes;
    this.#context.noteMove(sizeBytes);
    return true;
  }

  #obstacleTo(queue: QueueState, sizeBytes: number): Obstacle['kind'] | undefined {
    const kind = this.#obstacleIn(queue.row, sizeBytes);
    if (kind) return kind;
    if (!fits(sizeBytes, queue.storeBytes + this.#context.overheadBytes, this.#catalog.row.maxBytes)) return 'store';
    const hasEnough = !this.#context.mayMove || (queue.row.keys && queue.keys.pageCount > KEY_PAGES_MAX);
    return hasEnough && this.#takenBytes > 0 ? 'turn' : undefined;
  }

  #obstacleIn(row: ReadonlyRow, sizeBytes: number): 'size' | 'queue' | undefined {
    const { maxBytes = Infinity } = row;
    if (sizeBytes > Math.min(maxBytes, this.#catalog.row.maxBytes)) return 'size';
    return fits(sizeBytes, usedBytesOf(row), maxBytes) ? undefined : 'queue';
  }
}

/** The last item may reach past the share, or one that is larger than it would never be taken. */
function fits(sizeBytes: number, usedBytes: number, maxBytes: number): boolean {
  return usedBytes < maxBytes * LIMIT_SHARE && usedBytes + sizeBytes <= maxBytes;
}
