/**
 * The parcels that this store holds. A hold is in the store before it is in the manifest, and is good while the manifest
 * names it. So whatever happens between the two, a look at the place puts the store right.
 */
import { randomBytes } from 'node:crypto';
import { performance } from '../../base/clock.js';
import { SpillwayError } from '../../base/errors.js';
import type { Hold, Holds, PartEntry } from '../../base/parcel.js';
import type { Flaw } from '../../handoff/objects.js';
import { type Manifest, objectName, type Parcel, type Shelf, totalsOf } from '../../handoff/shelf.js';
import type { Reply, Request } from '../../ipc/calls.js';
import type { EngineClient } from '../../ipc/client.js';

export const RENEW_EVERY_MS = 15_000;
/** A holder that has been seen to renew nothing for this long counts as dead. No two machines' clocks are compared. */
const SILENT_MS = 60_000;

export function newHolder(): string {
  return randomBytes(12).toString('hex');
}

export class Holdings {
  holds: Holds = { revision: 0, list: [] };
  hasRoom = false;
  /** All that were there at the last look, with this store's changes since. */
  parcels = new Map<string, Parcel>();
  /** By name, the objects that the last look could make nothing of, and the parts that could not be read. */
  flaws = new Map<string, Flaw>();
  readonly badParts = new Map<string, Flaw>();
  readonly #client: EngineClient;
  readonly #agent: string;
  readonly #shelf: Shelf;
  readonly #onLost: (id: string) => void;
  /** Since when each parcel has had its generation, and which have had it for too long. */
  #unchanged = new Map<string, Readonly<{ generation: number | undefined; sinceMs: number; isSilent: boolean }>>();
  readonly #renewedAtMs = new Map<string, number>();
  /** Renewals run beside the rest, so changes to manifests take turns. */
  #lastChange: Promise<unknown> = Promise.resolve();

  constructor(client: EngineClient, agent: string, shelf: Shelf, onLost: (id: string) => void) {
    this.#client = client;
    this.#agent = agent;
    this.#shelf = shelf;
    this.#onLost = onLost;
  }

  holdOn(id: string): Hold | undefined {
    return this.holds.list.find(({ parcel }) => parcel === id);
  }

  /** Reads the store's holds. Returns those of `blocked` that it still has no room for. */
  async refresh(blocked?: Request<'holds'>['blocked']): Promise<Reply<'holds'>['blocked']> {
    const reply = await this.#client.call('holds', { agent: this.#agent, blocked });
    ({ holds: this.holds, hasRoom: this.hasRoom } = reply);
    return reply.blocked;
  }

  async look(): Promise<void> {
    // First, so that a hold is never judged by a listing that is older than it.
    await this.refresh();
    await this.#inTurn(async () => {
      const unchanged = this.#unchanged;
      // Silence counts only while this store can reach the place.
      this.#unchanged = new Map();
      ({ parcels: this.parcels, flaws: this.flaws } = await this.#shelf.survey());
      const nowMs = performance.now();
      for (const { id, generations } of this.parcels.values()) {
        const generation = generations.at(-1);
        const before = unchanged.get(id);
        const sinceMs = before && before.generation === generation ? before.sinceMs : nowMs;
        this.#unchanged.set(id, { generation, sinceMs, isSilent: nowMs - sinceMs >= SILENT_MS });
      }
    });
    const lost = this.holds.list.filter(({ parcel, holder }) => this.parcels.get(parcel)?.manifest.holder !== holder);
    if (lost.length === 0) return;
    await this.#store(this.holds.list.filter((hold) => !lost.includes(hold)));
    for (const { parcel } of lost) if (this.#renewedAtMs.delete(parcel)) this.#onLost(parcel);
  }

  /** Takes the oldest parcel that is free, or with `after` one that goes on from that. False if there is none. */
  async claim(after?: string): Promise<boolean> {
    for (const parcel of [...this.parcels.values()]) {
      if (!this.#isFree(parcel) || (after !== undefined && parcel.manifest.after !== after)) continue;
      const { id, manifest, partNumbers } = parcel;
      // Of a parcel whose writer died, the parts that are there. Their sizes are not known.
      const parts = manifest.parts ?? partNumbers.map((number) => ({ number, messageCount: 0, sizeBytes: 0 }));
      const hold = { parcel: id, holder: newHolder(), left: partNumbers.length > 0 ? [...parts] : [] };
      const { list } = this.holds;
      const place = after === undefined ? list.length : list.findIndex((other) => other.parcel === after) + 1;
      await this.#store(list.toSpliced(place, 0, hold));
      if (await this.#change(id, () => true, { holder: hold.holder, parts })) return true;
      await this.#store(list);
    }
    return false;
  }

  /** Whether the hold is good, which it renews if that is due. */
  async renew({ parcel, holder }: Hold): Promise<boolean> {
    const renewedAtMs = this.#renewedAtMs.get(parcel) ?? -Infinity;
    if (performance.now() - renewedAtMs < RENEW_EVERY_MS) return this.parcels.get(parcel)?.manifest.holder === holder;
    const left = this.holdOn(parcel)?.left ?? [];
    return this.changeHeld({ parcel, holder }, left.length > 0 ? totalsOf(left) : {});
  }

  /** Makes a parcel that this store is to write. */
  async create({ parcel: id, holder }: Hold): Promise<void> {
    const parcel = await this.#shelf.create(id, holder);
    if (!parcel) throw new Error(`Another program has made ${objectName(id, 0, 'manifest')}.`);
    this.parcels.set(id, parcel);
    this.#renewedAtMs.set(id, performance.now());
  }

  changeHeld({ parcel, holder }: Omit<Hold, 'left'>, changes: Partial<Manifest>): Promise<boolean> {
    return this.#change(parcel, (manifest) => manifest.holder === holder, changes);
  }

  /** For a part that the store has all of. */
  async strikeOut(id: string, number: number): Promise<void> {
    const without = (parts: PartEntry[]): PartEntry[] => parts.filter((part) => part.number !== number);
    await this.#store(
      this.holds.list.map((hold) => (hold.parcel === id ? { ...hold, left: without(hold.left) } : hold)),
    );
  }

  /** Leaves what is left of a parcel for any store, behind the parcel `after`, and deletes the rest. */
  async release(hold: Hold, after: string | undefined): Promise<void> {
    const { parcel: id, holder, left } = hold;
    // One with nothing left stays held while it is deleted.
    const changes = { holder: left.length > 0 ? null : holder, after, parts: left, ...totalsOf(left) };
    if (await this.changeHeld(hold, changes)) {
      this.#renewedAtMs.delete(id);
      const parcel = this.parcels.get(id) as Parcel;
      if (left.length === 0) this.parcels.delete(id);
      await this.#shelf.tidy(parcel);
    } else if (this.#renewedAtMs.delete(id)) this.#onLost(id);
  }

  async forget(holds: readonly Hold[]): Promise<void> {
    await this.#store(this.holds.list.filter(({ parcel }) => !holds.some((hold) => hold.parcel === parcel)));
  }

  /** Whether none of the parts can be read. */
  areBad(id: string, parts: readonly PartEntry[]): boolean {
    return parts.every(({ number }) => this.badParts.has(objectName(id, number, 'part')));
  }

  #isFree(parcel: Parcel): boolean {
    const { id, manifest } = parcel;
    if (this.holdOn(id) || this.#isUseless(parcel)) return false;
    if (manifest.holder !== null && !this.#unchanged.get(id)?.isSilent) return false;
    const before = this.parcels.get(manifest.after ?? '');
    return !before || !!this.holdOn(before.id) || this.#isUseless(before) || this.#followsItself(parcel);
  }

  #isUseless({ id, manifest: { parts } }: Parcel): boolean {
    return !!parts?.length && this.areBad(id, parts);
  }

  /** Two stores that have each lost a parcel to the other can leave that. */
  #followsItself({ id, manifest }: Parcel): boolean {
    let { after } = manifest;
    for (let count = this.parcels.size; count > 0 && after !== undefined && after !== id; count--)
      after = this.parcels.get(after)?.manifest.after;
    return after === id;
  }

  #change(id: string, mayChange: (manifest: Manifest) => boolean, changes: Partial<Manifest>): Promise<boolean> {
    return this.#inTurn(async () => {
      const parcel = this.parcels.get(id);
      if (!parcel || !mayChange(parcel.manifest)) return false;
      const startMs = performance.now();
      let changed = await this.#shelf.change(parcel, changes);
      // A change of this store's own may have been made although it failed.
      if (!changed && parcel.manifest.holder !== null && this.#renewedAtMs.has(id)) {
        const latest = (await this.#shelf.survey()).parcels.get(id);
        if (latest?.manifest.holder === parcel.manifest.holder) changed = await this.#shelf.change(latest, changes);
      }
      if (!changed) this.parcels.delete(id);
      else {
        this.parcels.set(id, changed);
        this.#renewedAtMs.set(id, startMs);
      }
      return !!changed;
    });
  }

  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.#lastChange.then(work);
    this.#lastChange = result.catch(() => {});
    return result;
  }

  async #store(list: Hold[]): Promise<void> {
    const change = { revision: this.holds.revision, list };
    ({ holds: this.holds } = await this.#client.call('holds', { agent: this.#agent, change }));
    const names = (holds: Hold[]): string => holds.map(({ holder, left }) => `${holder} ${left.length}`).join();
    if (names(this.holds.list) !== names(list)) throw new Overtaken();
  }
}

/** What this thread knew of the holds is out of date, so it has to look again. */
export class Overtaken extends SpillwayError {
  constructor() {
    super('ERR_HANDOFF', 'Another store or thread has taken over the backlog.');
  }
}
