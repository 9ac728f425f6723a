/** Hands a store's messages over, and then lets go of its parcels. */
import type { Hold, PartEntry } from '../../base/parcel.js';
import { giveBackBuffer } from '../../base/spares.js';
import { newParcelId, type Shelf, totalsOf } from '../../handoff/shelf.js';
import type { Reply } from '../../ipc/calls.js';
import type { EngineClient } from '../../ipc/client.js';
import { type Holdings, newHolder, Overtaken } from './holdings.js';

const UPLOADS_MAX = 4;

export class Leaver {
  handedOffCount = 0;
  /** The parcel that it is writing. */
  writing: Hold | undefined;
  readonly #client: EngineClient;
  readonly #agent: string;
  readonly #shelf: Shelf;
  readonly #holdings: Holdings;
  #parcelCount = 0;
  #hasHandedAll = false;

  constructor(client: EngineClient, agent: string, shelf: Shelf, holdings: Holdings) {
    this.#client = client;
    this.#agent = agent;
    this.#shelf = shelf;
    this.#holdings = holdings;
  }

  /** It may be called again after a failure. The readers of `holder` have ended, and do not count as a use of the store. */
  async leave(holder: number): Promise<void> {
    while (!this.#hasHandedAll) {
      const hold = { parcel: newParcelId(), holder: newHolder(), left: [] };
      const answer = await this.#client.call('beginLeaving', {
        agent: this.#agent,
        holder,
        hold,
        place: this.#parcelCount,
      });
      if (answer === 'not last') return;
      if (answer === 'in use' || answer === 'empty') break;
      if (await this.#handOver(hold)) this.#parcelCount++;
      else if (answer === 'begun in part') throw new Error('The last pushes cannot be stored.');
      this.#hasHandedAll = answer === 'begun';
    }
    await this.#releaseAll();
  }

  /** False if the store held nothing that is worth it. */
  async #handOver(hold: Hold): Promise<boolean> {
    const { parcel } = hold;
    const first = await this.#client.call('readPart', { parcel, number: 0 });
    if (first.pieces.length === 0) {
      await this.#holdings.refresh();
      await this.#holdings.forget([hold]);
      return false;
    }
    await this.#holdings.create(hold);
    this.writing = hold;
    try {
      const parts = await this.#writeParts(parcel, first);
      const totals = totalsOf(parts);
      // From here on, whoever takes the parcel takes all of it.
      if (!(await this.#holdings.changeHeld(hold, { parts, ...totals }))) throw new Overtaken();
      await this.#client.call('endLeaving', { parcel, parts });
      this.handedOffCount += totals.messageCount;
      return true;
    } finally {
      this.writing = undefined;
    }
  }

  async #writeParts(parcel: string, first: Reply<'readPart'>): Promise<PartEntry[]> {
    const parts: PartEntry[] = [];
    const uploads: Promise<void>[] = [];
    try {
      for (let part = first; ; part = await this.#client.call('readPart', { parcel, number: parts.length })) {
        const { pieces, records, isLast } = part;
        const messageCount = pieces.reduce((sum, piece) => sum + ('sizeBytes' in piece ? piece.count : 0), 0);
        if (pieces.length > 0) {
          const number = parts.push({ number: parts.length, messageCount, sizeBytes: records.length }) - 1;
          uploads.push(
            this.#shelf.writePart(parcel, number, pieces, records).then(() => giveBackBuffer(records, records.length)),
          );
          uploads[uploads.length - 1].catch(() => {}); // It is awaited in its turn.
        }
        while (uploads.length >= (isLast ? 1 : UPLOADS_MAX)) await uploads.shift();
        if (isLast) return parts;
      }
    } finally {
      await Promise.allSettled(uploads);
    }
  }

  /** Each behind the one before it, and the first of them last, so that one store takes them all. */
  async #releaseAll(): Promise<void> {
    const holdings = this.#holdings;
    await holdings.refresh();
    if (holdings.holds.list.length === 0) return;
    await holdings.look();
    for (const { parcel, left } of holdings.holds.list) while (left.length === 0 && (await holdings.claim(parcel)));
    const { list } = holdings.holds;
    const kept = list.filter(({ left }) => left.length > 0);
    for (const hold of list) if (hold.left.length === 0) await holdings.release(hold, undefined);
    for (let place = kept.length - 1; place >= 0; place--) await holdings.release(kept[place], kept[place - 1]?.parcel);
    await holdings.forget(list);
  }
}
