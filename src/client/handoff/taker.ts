/** Takes the store's parcels in, in order, as far as there is room. A queue that is full is passed over, and holds up no other. */
import type { Hold, Piece } from '../../base/parcel.js';
import { quote } from '../../base/text.js';
import type { Contents } from '../../handoff/objects.js';
import { objectName, type Shelf } from '../../handoff/shelf.js';
import type { Request } from '../../ipc/calls.js';
import type { EngineClient } from '../../ipc/client.js';
import { type Holdings, Overtaken } from './holdings.js';

const STEP_BYTES = 2 ** 20;
const STEP_PIECES = 256;
const KEPT_PARTS_MAX = 3;

type Offered = Request<'takeIn'>['pieces'][number];

export class Taker {
  readonly #client: EngineClient;
  readonly #shelf: Shelf;
  readonly #holdings: Holdings;
  readonly #report: (message: string) => void;
  /** The queues that are passed over, each with the size that it had no room for. */
  #blocked = new Map<number, number>();
  /** By name, the queues that a part still has something for, once it has been read. */
  readonly #queuesLeft = new Map<string, number[]>();
  /** By name, the first parts that there was no room for, which would else be fetched again for every few messages. */
  readonly #kept = new Map<string, Contents<Piece[]>>();
  #isStopped = false;

  constructor(client: EngineClient, shelf: Shelf, holdings: Holdings, report: (message: string) => void) {
    this.#client = client;
    this.#shelf = shelf;
    this.#holdings = holdings;
    this.#report = report;
  }

  stop(): void {
    this.#isStopped = true;
  }

  async pass(): Promise<void> {
    const holdings = this.#holdings;
    this.#blocked = new Map(await holdings.refresh([...this.#blocked]));
    await holdings.letGo(() => false);
    for (const byName of [this.#kept, this.#queuesLeft])
      for (const name of byName.keys()) if (!holdings.holdOn(name.split('.')[0])) byName.delete(name);
    for (let place = 0; !this.#isStopped; ) {
      if (place >= holdings.holds.list.length && !(holdings.hasRoom && (await holdings.claim()))) break;
      const { parcel, left } = holdings.holds.list[place];
      for (const { number } of left) if (!(await this.#takePart(parcel, number))) return;
      // Now, since they are free for any store once this parcel has gone.
      while (await holdings.claim(parcel));
      if (holdings.areBad(parcel, this.#holdOn(parcel).left)) await holdings.letGo((hold) => hold.parcel === parcel);
      else place++;
    }
  }

  /** False if the store has no room, or is closing. */
  async #takePart(parcel: string, number: number): Promise<boolean> {
    const holdings = this.#holdings;
    const name = objectName(parcel, number, 'part');
    if (holdings.badParts.has(name) || this.#queuesLeft.get(name)?.every((key) => this.#blocked.has(key))) return true;
    if (!holdings.hasRoom) return false;
    const contents = this.#kept.get(name) ?? (await this.#shelf.readPart(parcel, number));
    if (typeof contents === 'string') {
      // A part is also missing if another store has taken the parcel over, and finished it.
      if (!(await holdings.changeHeld(this.#holdOn(parcel), {}))) throw new Overtaken();
      // A manifest with no part at all has come back, through a late change, after its parcel was finished.
      if (contents === 'missing' && holdings.parcels.get(parcel)?.partNumbers.length === 0)
        await holdings.strikeOut(parcel, number);
      else holdings.badParts.set(name, contents);
      return true;
    }
    if (this.#kept.size < KEPT_PARTS_MAX) this.#kept.set(name, contents);
    while (!this.#isStopped) {
      const hold = this.#holdOn(parcel);
      const left = piecesLeft(contents, hold.left.find((entry) => entry.number === number)?.takenCounts ?? []);
      const pieces = firstStep(left.filter(({ piece }) => !this.#blocked.has(piece.queueKey)));
      if (pieces.length === 0) {
        if (left.length > 0) this.#queuesLeft.set(name, [...new Set(left.map(({ piece }) => piece.queueKey))]);
        else {
          this.#kept.delete(name);
          await holdings.strikeOut(parcel, number);
        }
        return true;
      }
      if (!(await holdings.renew(hold))) throw new Overtaken();
      const { revision } = holdings.holds;
      const { holds, obstacle } = await this.#client.call('takeIn', { revision, parcel, part: number, pieces });
      holdings.holds = holds;
      const { holder, left: entries } = this.#holdOn(parcel);
      if (holder !== hold.holder || !entries.some((entry) => entry.number === number)) throw new Overtaken();
      if (obstacle?.kind === 'store') return false;
      if (obstacle && obstacle.kind !== 'turn') this.#blocked.set(obstacle.queueKey, obstacle.sizeBytes);
      if (obstacle?.kind === 'size') {
        const queue = quote(pieces.find(({ piece }) => piece.queueKey === obstacle.queueKey)?.piece.queue ?? '');
        this.#report(`A backlog of ${queue} waits, since its next ${obstacle.sizeBytes} bytes are more than maxBytes.`);
      }
    }
    return false;
  }

  #holdOn(parcel: string): Hold {
    const hold = this.#holdings.holdOn(parcel);
    if (!hold || hold.isGivenUp) throw new Overtaken();
    return hold;
  }
}

function piecesLeft({ head, records }: Contents<Piece[]>, takenCounts: readonly number[]): Offered[] {
  let end = 0;
  return head.flatMap((piece, index) => {
    const start = end;
    end += 'sizeBytes' in piece ? piece.sizeBytes : 0;
    return (takenCounts[index] ?? 0) < piece.count ? [{ index, piece, records: records.subarray(start, end) }] : [];
  });
}

function firstStep(pieces: readonly Offered[]): Offered[] {
  let sizeBytes = 0;
  return pieces.slice(0, STEP_PIECES).filter(({ piece, records }) => {
    const fits = sizeBytes < STEP_BYTES;
    sizeBytes += piece.kind === 'keys' ? STEP_BYTES / 4 : records.length;
    return fits;
  });
}
