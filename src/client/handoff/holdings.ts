/**
 * The parcels that this store holds. A hold is in the store before it is in the manifest, and is good while the manifest
 * names it. It is given up in the store first too. So whatever happens between the two, a look at the place puts the
 * store right.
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
export const SILENT_MS = 60_000;
/** Stands for the holder of a parcel that has changed since the last look. */
const UNKNOWN_HOLDER = '';
const CHANGE_TRIES_MAX = 5;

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
  #lastTurn: Promise<unknown> = Promise.resolve();
  #changing: Promise<unknown> = Promise.resolve();

  constructor(client: EngineClient, agent: string, shelf: Shelf, onLost: (id: string) => void) {
    this.#client = client;
    this.#agent = agent;
    this.#shelf = shelf;
    this.#onLost = onLost;
  }

  /** Settles when the change to a manifest that is under way has ended. */
  get changing(): Promise<unknown> {
    return this.#changing;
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
    for (const { parcel, isGivenUp } of lost) {
      const silentMs = performance.now() - (this.#renewedAtMs.get(parcel) ?? Infinity);
      this.#renewedAtMs.delete(parcel);
      // Any other was let go by this store, or by another thread of it.
      if (silentMs >= SILENT_MS && !isGivenUp) this.#onLost(parcel);
    }
  }

  /** Takes the oldest parcel that is free, or with `after` one that goes on from that. False if there is none. */
  async claim(after?: string): Promise<boolean> {
    for (const parcel of [...this.parcels.values()]) {
      if (!this.#isFree(parcel) || (after !== undefined && parcel.manifest.after !== after)) continue;
      const { id, manifest, partNumbers } = parcel;
      // Of a parcel whose writer died, the parts that are there. Their sizes are not known.
      const parts = manifest.parts ?? partNumbers.map((number) => ({ number, messageCount: 0, sizeBytes: 0 }));
      const hold = { parcel: id, holder: newHolder(), left: [...parts] };
      const { list } = this.holds;
      const place = after === undefined ? list.length : list.findIndex((other) => other.parcel === after) + 1;
      await this.#store(list.toSpliced(place, 0, hold));
      if (await this.#inTurn(() => this.#change(id, manifest.holder, { holder: hold.holder, parts }))) {
        // A late request can bring back the generation that was read, so only a listing shows that none is higher.
        await this.look();
        if (!this.holdOn(id)) throw new Overtaken();
        return true;
      }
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
    return this.#inTurn(() => this.#change(parcel, holder, changes));
  }

  /** For a part that the store has all of. */
  async strikeOut(id: string, number: number): Promise<void> {
    const without = (parts: PartEntry[]): PartEntry[] => parts.filter((part) => part.number !== number);
    await this.#store(
      this.holds.list.map((hold) => (hold.parcel === id ? { ...hold, left: without(hold.left) } : hold)),
    );
  }

  /**
   * Lets go of these parcels, and of any that were given up before. What is left of each goes behind the one before it, and
   * the first is free last, so that one store takes them all.
   */
  async letGo(selects: (hold: Hold) => boolean): Promise<void> {
    const isToMark = (hold: Hold): boolean => selects(hold) && !hold.isGivenUp;
    if (this.holds.list.some(isToMark))
      await this.#store(this.holds.list.map((hold) => (isToMark(hold) ? { ...hold, isGivenUp: true } : hold)));
    const givenUp = this.holds.list.filter(({ isGivenUp }) => isGivenUp);
    if (givenUp.length === 0) return;
    const kept = givenUp.filter(({ left }) => left.length > 0);
    let areAllGone = true;
    for (const hold of [...givenUp.filter((each) => !kept.includes(each)), ...kept.toReversed()]) {
      const after = kept[kept.indexOf(hold) - 1]?.parcel;
      if (!(await this.#inTurn(() => this.#release(hold, after)))) areAllGone = false;
    }
    // Only a look can tell that a parcel is no longer this store's.
    await (areAllGone ? this.forget(givenUp) : this.look());
    if (givenUp.some(({ parcel }) => this.holdOn(parcel))) throw new Overtaken();
  }

  /** For the writer of a parcel that was taken over: deletes the parts that came too late for that. */
  async removeLateParts(id: string, parts: readonly PartEntry[]): Promise<void> {
    const manifest = (await this.#shelf.survey()).parcels.get(id)?.manifest;
    await this.#shelf.removeParts(id, numbersOf(parts), manifest?.parts ?? []);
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

  async #release({ parcel: id, holder, left }: Hold, after: string | undefined): Promise<boolean> {
    const listed = this.parcels.get(id)?.manifest.parts;
    // One with nothing left stays held while it is deleted.
    const changes = { holder: left.length > 0 ? null : holder, after, parts: left, ...totalsOf(left) };
    if (!(await this.#change(id, holder, changes))) return false;
    this.#renewedAtMs.delete(id);
    const parcel = this.parcels.get(id) as Parcel;
    if (left.length === 0) this.parcels.delete(id);
    // Parts of one that was still being written may have arrived since the last look.
    const others = listed ? numbersOf(listed) : ((await this.#shelf.survey()).parcels.get(id)?.partNumbers ?? []);
    await this.#shelf.removeParts(id, [...parcel.partNumbers, ...others], left);
    if (left.length === 0) await this.#shelf.removeManifests(parcel);
    return true;
  }

  /** In its turn. False if the manifest does not name `holder`, or another store was first. */
  #change(id: string, holder: string | null, changes: Partial<Manifest>): Promise<boolean> {
    const result = this.#tryChange(id, holder, changes);
    this.#changing = result.catch(() => {});
    return result;
  }

  async #tryChange(id: string, holder: string | null, changes: Partial<Manifest>): Promise<boolean> {
    const known = this.parcels.get(id);
    if (known?.manifest.holder !== holder) return false;
    const isClaim = !!changes.holder && changes.holder !== holder;
    const startMs = performance.now();
    this.#unchanged.delete(id);
    let parcel: Parcel | undefined = known;
    for (let count = 1; parcel?.manifest.holder === holder; count++) {
      if (count > CHANGE_TRIES_MAX) throw new Overtaken();
      const changed = await this.#shelf.change(parcel, changes);
      if (changed) {
        this.parcels.set(id, changed);
        this.#renewedAtMs.set(id, startMs);
        return true;
      }
      // A change of this store's own may have been made although it failed, or by another of its threads.
      parcel = isClaim ? undefined : (await this.#shelf.survey()).parcels.get(id);
    }
    // It stays in view, or a parcel that goes on from it would seem to be free.
    this.parcels.set(id, { ...known, manifest: { ...known.manifest, holder: UNKNOWN_HOLDER } });
    return false;
  }

  #inTurn<Result>(work: () => Promise<Result>): Promise<Result> {
    const result = this.#lastTurn.then(work);
    this.#lastTurn = result.catch(() => {});
    return result;
  }

  async #store(list: Hold[]): Promise<void> {
    const change = { revision: this.holds.revision, list };
    ({ holds: this.holds } = await this.#client.call('holds', { agent: this.#agent, change }));
    const names = (holds: Hold[]): string =>
      holds.map(({ holder, left, isGivenUp }) => `${holder} ${left.length} ${isGivenUp}`).join();
    if (names(this.holds.list) !== names(list)) throw new Overtaken();
  }
}

function numbersOf(parts: readonly PartEntry[]): number[] {
  return parts.map(({ number }) => number);
}

/** What this thread knew of the holds is out of date, so it has to look again. */
export class Overtaken extends SpillwayError {
  constructor() {
    super('ERR_HANDOFF', 'Another store or thread has taken over the backlog.');
  }
}
