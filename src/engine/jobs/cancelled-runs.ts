/**
 * A job that is cancelled while it runs leaves the store at once, but its group waits until its consumer lets go of its
 * cell. Only the board knows of this, since no handler outlasts a power cut: a second cell notes the group.
 */
import { CANCEL_NOTE, CellState, isRunning } from '../../ipc/board.js';
import type { OnCell } from '../../ipc/calls.js';
import { hasKeys } from '../../ring/envelope.js';
import { ticketAt } from '../../ring/record.js';
import type { Context } from '../context.js';
import type { QueueState } from '../queues/queue-state.js';
import type { Cells } from './cells.js';
import type { Lease } from './consumer-state.js';
import type { UsedCell } from './recovered-cells.js';
import type { Place } from './suspects.js';

/** As the second cell has it. `sequence` is the group, and `index` the job's own cell. */
type Note = Pick<UsedCell, 'cell' | 'holder' | 'consumer' | 'queueKey' | 'sequence' | 'index'>;
type CancelledRun = Readonly<{ note: Note; stamp: number }>;

export function groupAt(queue: QueueState, { block: { region, offsets }, index }: Place): number | undefined {
  return hasKeys(region, offsets[index]) ? queue.keys.members.groupOf(ticketAt(region, offsets[index])) : undefined;
}

export class CancelledRuns {
  readonly #context: Context;
  readonly #cells: Cells;
  readonly #byCell = new Map<number, CancelledRun>();

  constructor(context: Context, cells: Cells) {
    this.#context = context;
    this.#cells = cells;
  }

  /** Takes over the cell of a lease that has ended. There must be a free one. */
  add({ cell, stamp, consumer: { id, holder, pid, queue } }: Lease, group: number): void {
    const note = { holder, pid, consumer: id, queueKey: queue.key, sequence: group, index: cell };
    this.keep({ ...note, ...this.#cells.offer({ ...note, rank: CANCEL_NOTE, solo: false }) }, stamp);
  }

  /** The same, for a note that is on the board. */
  keep(note: Note, stamp: number): void {
    this.#byCell.set(note.index, { note, stamp });
    this.#context.afterCommit(() => this.#cells.board.cancel(note.index, stamp));
  }

  /** The groups of a queue that have to wait, if any does. */
  groupsOf(queueKey: number): ReadonlySet<number | undefined> | undefined {
    let groups: Set<number> | undefined;
    for (const { note } of this.#byCell.values()) {
      if (note.queueKey !== queueKey) continue;
      groups ??= new Set();
      groups.add(note.sequence);
    }
    return groups;
  }

  collect(): void {
    for (const run of this.#byCell.values()) {
      const state = this.#cells.board.state(run.note.index);
      const isOn = state === CellState.CANCELLED || isRunning(state);
      if (!isOn || !this.#context.isAlive(run.note.holder)) this.#end(run);
    }
  }

  /** Its consumer has reported an outcome, before it heard of the cancel. */
  endOn({ cell, stamp }: OnCell): void {
    const run = this.#byCell.get(cell);
    if (run?.stamp === stamp) this.#end(run);
  }

  endAllOf({ holder, consumer }: Pick<Note, 'holder' | 'consumer'>): void {
    for (const run of this.#byCell.values())
      if (run.note.holder === holder && run.note.consumer === consumer) this.#end(run);
  }

  #end({ note }: CancelledRun): void {
    this.#byCell.delete(note.index);
    // The note first, so that it never names a cell that has been used again.
    this.#cells.spend(note.cell);
    this.#cells.spend(note.index);
  }
}
