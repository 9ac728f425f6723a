/**
 * The engine's side of handing over.
 *
 * H1  From `beginLeaving` on, the store stands still: no intake, no timers, and no calls but those that only look. It goes
 *     on when the leaver ends that or goes away, or when a reader or another agent comes.
 * H2  The store is emptied in one step, and only if it has stood still since its reading began, and all of it was read.
 */
import { SpillwayError } from '../../base/errors.js';
import type { Hold } from '../../base/parcel.js';
import type { Answer, CallName, Request } from '../../ipc/calls.js';
import { writeEmptied } from '../../wal/emptied-store.js';
import { readHolds, writeHolds } from '../../wal/holds.js';
import type { Rows } from '../../wal/rows.js';
import { type Context, NOT_YET, type NotYet } from '../context.js';
import { isAtWork } from '../jobs/consumer-state.js';
import type { JobLeases } from '../jobs/leases.js';
import type { Catalog } from '../queues/catalog.js';
import type { Agents } from './agents.js';
import { PartWriter } from './part-writer.js';
import { type Reading, readStore } from './reading.js';

const TURN_BYTES = 12 * 2 ** 20;
const LANES_STUCK = 'The last pushes cannot be stored, since the disk is full or failing.';
const ANSWERED = new Set<CallName>(['readPart', 'endLeaving', 'stats', 'configure', 'flush', 'survey']);
const READERS = new Set<CallName>(['takeJobs', 'claim', 'takeBatch']);

interface Standstill {
  readonly agent: string;
  readonly hold: Hold;
  readonly place: number;
  readonly reading: Reading;
  readonly part: PartWriter;
  /** How many parts it has given out. */
  partCount: number;
}

export class Leaving {
  /** Once the turn has committed, the engine is to replace the data file with what this writes. */
  replacement: ((target: Rows) => void) | undefined;
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #jobs: JobLeases;
  readonly #agents: Agents;
  #standstill: Standstill | undefined;

  constructor(context: Context, catalog: Catalog, jobs: JobLeases, agents: Agents) {
    this.#context = context;
    this.#catalog = catalog;
    this.#jobs = jobs;
    this.#agents = agents;
  }

  /** H1 */
  get isStill(): boolean {
    if (this.#standstill && !(this.#agents.count === 1 && this.#agents.has(this.#standstill.agent))) this.#goOn();
    return this.#standstill !== undefined;
  }

  /** Whether a call has to wait for the store to go on. */
  holdsUp(name: CallName, request: object): boolean {
    if (!this.#standstill || ANSWERED.has(name)) return false;
    // The leaver's own other calls mean that it has given up.
    if (READERS.has(name) || ('agent' in request && request.agent === this.#standstill.agent)) this.#goOn();
    return true;
  }

  /** The parcel is held from now on, so that a store that outlives its leaver knows to withdraw it. */
  begin(
    { agent, holder, hold, place }: Request<'beginLeaving'>,
    isBehind: boolean,
  ): Answer<'beginLeaving'> | SpillwayError {
    const { rows } = this.#context;
    const turn = this.#agents.leave(agent);
    if (turn === 'too soon') return new SpillwayError('ERR_HANDOFF', 'Another process is still handing over.');
    if (turn === 'not last') return turn;
    if (this.#hasReaderBeside(holder)) return 'in use';
    this.#catalog.updateSums();
    const { usedBytes, resultBytes } = this.#catalog.row.sums;
    if (usedBytes === resultBytes) return isBehind ? new SpillwayError('ERR_HANDOFF', LANES_STUCK) : 'empty';
    const holds = readHolds(rows);
    // On a full disk, which the leaving is about to empty, the store does without.
    if (this.#context.mayWrite && !holds.list.some(({ parcel }) => parcel === hold.parcel))
      writeHolds(rows, { ...holds, list: holds.list.toSpliced(place, 0, hold) });
    const part = new PartWriter();
    const reading = readStore(this.#context, this.#catalog, part);
    this.#standstill = { agent, hold, place, part, reading, partCount: 0 };
    return isBehind ? 'begun in part' : 'begun';
  }

  readPart({ parcel, number }: Request<'readPart'>): Answer<'readPart'> | NotYet | SpillwayError {
    if (this.#standstill?.hold.parcel !== parcel || this.#standstill.partCount !== number) return interrupted();
    const { reading, part } = this.#standstill;
    for (let readBytes = 0; readBytes < TURN_BYTES; ) {
      const step = reading.next();
      if (step.done || part.isFull) {
        this.#standstill.partCount++;
        return { ...part.take(), isLast: step.done === true };
      }
      readBytes += step.value;
    }
    this.#context.hurry();
    return NOT_YET;
  }

  /** H2. The call is asked again of the emptied store, as it is if its reply is lost. */
  end({ parcel, parts }: Request<'endLeaving'>): null | NotYet | SpillwayError {
    const { rows } = this.#context;
    const { revision, list } = readHolds(rows);
    if (list.some((hold) => hold.parcel === parcel && hold.left.length > 0)) return null;
    if (this.#standstill?.hold.parcel !== parcel) return interrupted();
    const { hold, place, part } = this.#standstill;
    if (part.shortfall) return new SpillwayError('ERR_DAMAGED', `${part.shortfall} Run spillway salvage.`);
    const holds = list.filter((other) => other.parcel !== parcel).toSpliced(place, 0, { ...hold, left: parts });
    this.replacement = (target) => writeEmptied(rows, target, this.#catalog.row, { revision, list: holds });
    return NOT_YET;
  }

  #goOn(): void {
    this.#standstill = undefined;
    this.replacement = undefined;
    this.#context.hurry();
  }

  #hasReaderBeside(holder: number): boolean {
    const isOther = (reader: { holder: number }): boolean =>
      reader.holder !== holder && this.#context.isAlive(reader.holder);
    for (const queue of this.#catalog.loaded.values()) {
      if (queue.row.forwarder && isOther(queue.row.forwarder)) return true;
      if (this.#jobs.consumersOf(queue).some((consumer) => isAtWork(consumer) && isOther(consumer))) return true;
    }
    return false;
  }
}

function interrupted(): SpillwayError {
  return new SpillwayError('ERR_HANDOFF', 'The store was used, or its engine restarted, while it was being read.');
}
