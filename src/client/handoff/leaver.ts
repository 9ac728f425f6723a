/** Hands a store's messages over, and then lets go of its parcels. */
import { type Hold, messageCountOfPiece, type PartEntry } from '../../base/parcel.js';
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
  /** The parcels that it could not finish, each with how many of its parts are written. */
  readonly #failed = new Map<string, number>();

  constructor(client: EngineClient, agent: string, shelf: Shelf, holdings: Holdings) {
    this.#client = client;
    this.#agent = agent;
    this.#shelf = shelf;
    this.#holdings = holdings;
  }

  /** It may be called again after a failure. The readers of `holder` have ended, and do not count as a use of the store. */
  async leave(holder: number): Promise<void> {
    while (!this.#hasHandedAll) {
      if (this.#failed.size > 0) await this.#reviewFailed();
      const hold = { parcel: newParcelId(), holder: newHolder(), left: [] };
      const answer = await this.#client.call('beginLeaving', {
        agent: this.#agent,
        holder,
        hold,
        place: this.#parcelCount,
      });
      if (answer === 'not last') return;
      if (answer === 'in use' || answer === 'empty') break;
      if (!(await this.#handOver(hold)) && answer === 'begun in part')
        throw new Error('The last pushes cannot be stored.');
      this.#hasHandedAll = answer === 'begun';
    }
    await this.releaseAll();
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
    this.#failed.set(parcel, 0);
    await this.#holdings.create(hold);
    this.writing = hold;
    try {
      const parts = await this.#writeParts(parcel, first);
      // From here on, whoever takes the parcel takes all of it.
      if (!(await this.#holdings.changeHeld(hold, { parts, ...totalsOf(parts) }))) {
        await this.#holdings.removeLateParts(parcel, parts);
        throw new Overtaken();
      }
      await this.#client.call('endLeaving', { parcel, parts });
      this.#noteHandedOver(parcel, parts);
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
        const messageCount = pieces.reduce((sum, piece) => sum + messageCountOfPiece(piece), 0);
        if (pieces.length > 0) {
          const number = parts.push({ number: parts.length, messageCount, sizeBytes: records.length }) - 1;
          uploads.push(
            this.#shelf.writePart(parcel, number, pieces, records).then(() => giveBackBuffer(records, records.length)),
          );
          uploads[uploads.length - 1].catch(() => {}); // It is awaited in its turn.
        }
        while (uploads.length >= (isLast ? 1 : UPLOADS_MAX)) {
          await uploads.shift();
          this.#failed.set(parcel, parts.length - uploads.length);
        }
        if (isLast) return parts;
      }
    } finally {
      await Promise.allSettled(uploads);
    }
  }

  #noteHandedOver(parcel: string, parts: readonly PartEntry[]): void {
    this.#failed.delete(parcel);
    this.#parcelCount++;
    this.handedOffCount += totalsOf(parts).messageCount;
  }

  /** Withdraws all but the one that got furthest, so that a lost folder does not leave a copy of its messages for each try. */
  async #reviewFailed(): Promise<void> {
    const holdings = this.#holdings;
    await holdings.refresh();
    // The store may have been emptied though that call failed.
    for (const { parcel, left } of holdings.holds.list)
      if (this.#failed.has(parcel) && left.length > 0) this.#noteHandedOver(parcel, left);
    const others = [...this.#failed].sort((left, right) => right[1] - left[1]).slice(1);
    if (others.length === 0) return;
    await holdings.look();
    await holdings.letGo(({ parcel }) => others.some(([id]) => id === parcel));
    for (const [id] of others) this.#failed.delete(id);
  }

  async releaseAll(): Promise<void> {
    const holdings = this.#holdings;
    await holdings.refresh();
    if (holdings.holds.list.length === 0) return;
    await holdings.look();
    for (const { parcel, left } of holdings.holds.list) while (left.length === 0 && (await holdings.claim(parcel)));
    await holdings.letGo(() => true);
  }
}
