/**
 * The parcels in a place. Each has parts, `ID.N.part`, and a manifest, `ID.N.manifest`.
 *
 * P1  A manifest is changed by creating its next generation, which only one store can do. The highest one counts.
 * P2  Generations are deleted in their order. So if the one that a store has read is still there after it has created the
 *     next, it has not just filled a gap that another left long ago.
 * P3  A parcel's first object is a manifest, and so is its last.
 */
import { randomBytes } from 'node:crypto';
import { wallMs } from '../base/clock.js';
import type { PartEntry, Piece } from '../base/parcel.js';
import type { HandoffStats } from '../base/stats.js';
import { type Contents, type Flaw, packObject, unpackObject } from './objects.js';
import type { Requests } from './requests.js';

export interface Manifest {
  /** Of the store that is writing it or taking it in. */
  readonly holder: string | null;
  /** It goes on from that parcel, so the same store is to take both. */
  readonly after?: string | undefined;
  /** What a store that takes it over has to take in. `null` until its writer has finished. */
  readonly parts: readonly PartEntry[] | null;
  /** What its holder has yet to take in. */
  readonly messageCount: number;
  readonly sizeBytes: number;
}

export interface Parcel {
  readonly id: string;
  readonly manifest: Manifest;
  /** Those of its manifests, in order. */
  readonly generations: readonly number[];
  readonly partNumbers: readonly number[];
  /** The object of its last manifest. */
  readonly bytes: Uint8Array;
}

export interface Survey {
  /** The oldest first. */
  readonly parcels: Map<string, Parcel>;
  /** By name, the objects that belong to none of them. */
  readonly flaws: Map<string, Flaw>;
}

const NAME_PATTERN = /^([0-9a-z]{9}-[0-9a-f]{16})\.(\d{9})\.(manifest|part)$/;
const READS_AT_ONCE = 16;
/** A listing in which a manifest has just been replaced is made again. */
const LISTINGS_MAX = 5;

export function newParcelId(): string {
  return `${Math.floor(wallMs()).toString(36).padStart(9, '0')}-${randomBytes(8).toString('hex')}`;
}

export function createdAtOf(id: string): number {
  return Number.parseInt(id.slice(0, 9), 36);
}

export function objectName(id: string, number: number, kind: 'manifest' | 'part'): string {
  return `${id}.${String(number).padStart(9, '0')}.${kind}`;
}

/** The two counts of a manifest. */
export function totalsOf(parts: readonly PartEntry[]): Pick<Manifest, 'messageCount' | 'sizeBytes'> {
  const sum = (field: 'messageCount' | 'sizeBytes'): number => parts.reduce((total, part) => total + part[field], 0);
  return { messageCount: sum('messageCount'), sizeBytes: sum('sizeBytes') };
}

export function statsOf(parcels: readonly Parcel[]): Omit<HandoffStats, 'unreadable' | 'lastError'> {
  const { messageCount, sizeBytes } = totalsOf(parcels.map(({ manifest }) => ({ ...manifest, number: 0 })));
  const oldestAt = parcels.length > 0 ? parcels.reduce((at, { id }) => Math.min(at, createdAtOf(id)), Infinity) : null;
  return { backlogs: parcels.length, messages: messageCount, bytes: sizeBytes, oldestAt };
}

type Listed = { generations: number[]; partNumbers: number[] };

export class Shelf {
  readonly #place: Requests;
  /** Only new manifests are read. One that has filled a gap under a known name comes to light in `change`. */
  #known = new Map<string, Pick<Parcel, 'manifest' | 'bytes'>>();

  constructor(place: Requests) {
    this.#place = place;
  }

  async survey(): Promise<Survey> {
    for (let count = 1; ; count++) {
      const survey = await this.#list();
      if (count === LISTINGS_MAX || ![...survey.flaws.values()].includes('missing')) return survey;
    }
  }

  async create(id: string, holder: string): Promise<Parcel | undefined> {
    const manifest = { holder, parts: null, messageCount: 0, sizeBytes: 0 };
    const bytes = await this.#createManifest(id, 0, manifest);
    return bytes && { id, manifest, generations: [0], partNumbers: [], bytes };
  }

  /** P1, P2. `undefined` if another store has changed it since. */
  async change(parcel: Parcel, changes: Partial<Manifest>): Promise<Parcel | undefined> {
    const { id, generations } = parcel;
    const last = generations[generations.length - 1];
    const manifest = { ...parcel.manifest, ...changes };
    const bytes = await this.#createManifest(id, last + 1, manifest);
    if (!bytes) return undefined;
    const before = await this.#place.read(objectName(id, last, 'manifest'));
    const isNext = before !== undefined && Buffer.compare(before, parcel.bytes) === 0;
    if (!isNext) this.#known.delete(objectName(id, last, 'manifest'));
    for (const generation of isNext ? generations : [last + 1])
      await this.#place.delete(objectName(id, generation, 'manifest'));
    return isNext ? { ...parcel, manifest, generations: [last + 1], bytes } : undefined;
  }

  async writePart(id: string, number: number, pieces: readonly Piece[], records: Uint8Array): Promise<void> {
    const name = objectName(id, number, 'part');
    if (!(await this.#place.create(name, await packObject(name, pieces, records), 'large')))
      throw new Error(`Another program has made ${name}.`);
  }

  async readPart(id: string, number: number): Promise<Contents<Piece[]> | Flaw> {
    const name = objectName(id, number, 'part');
    return unpackObject(name, await this.#place.read(name, 'large'));
  }

  /** Those of `numbers` that are not `listed`. */
  async removeParts(id: string, numbers: readonly number[], listed: readonly PartEntry[]): Promise<void> {
    const unlisted = new Set(numbers);
    for (const { number } of listed) unlisted.delete(number);
    await inGroups([...unlisted], (number) => this.#place.delete(objectName(id, number, 'part')));
  }

  /** After its parts (P3). */
  async removeManifests({ id, generations }: Parcel): Promise<void> {
    for (const generation of generations) await this.#place.delete(objectName(id, generation, 'manifest'));
  }

  async #createManifest(id: string, generation: number, manifest: Manifest): Promise<Uint8Array | undefined> {
    const name = objectName(id, generation, 'manifest');
    // With a nonce, so that two writers never make the same bytes.
    const bytes = await packObject(name, { ...manifest, nonce: randomBytes(8).toString('hex') });
    return (await this.#place.create(name, bytes)) ? bytes : undefined;
  }

  async #list(): Promise<Survey> {
    const flaws = new Map<string, Flaw>();
    const listing = new Map<string, Listed>();
    for (const name of (await this.#place.list()).sort()) {
      const [, id, number, kind] = NAME_PATTERN.exec(name) ?? [];
      if (!id) {
        flaws.set(name, 'foreign');
        continue;
      }
      const listed = listing.get(id) ?? { generations: [], partNumbers: [] };
      listed[kind === 'part' ? 'partNumbers' : 'generations'].push(Number(number));
      listing.set(id, listed);
    }
    const known = new Map<string, Pick<Parcel, 'manifest' | 'bytes'>>();
    const found = await inGroups([...listing], async ([id, listed]): Promise<Parcel[]> => {
      const name = objectName(id, listed.generations.at(-1) ?? 0, 'manifest');
      const read = this.#known.get(name) ?? (await this.#readManifest(name));
      if (typeof read === 'string') flaws.set(name, read);
      else known.set(name, read);
      return typeof read === 'string' ? [] : [{ id, ...listed, ...read }];
    });
    this.#known = known;
    return { parcels: new Map(found.flat().map((parcel) => [parcel.id, parcel])), flaws };
  }

  async #readManifest(name: string): Promise<Pick<Parcel, 'manifest' | 'bytes'> | Flaw> {
    const bytes = await this.#place.read(name);
    const contents = await unpackObject<Manifest>(name, bytes);
    return typeof contents === 'string' ? contents : { manifest: contents.head, bytes: bytes as Uint8Array };
  }
}

async function inGroups<Item, Result>(items: readonly Item[], run: (item: Item) => Promise<Result>): Promise<Result[]> {
  const results: Result[] = [];
  for (let start = 0; start < items.length; start += READS_AT_ONCE)
    results.push(...(await Promise.all(items.slice(start, start + READS_AT_ONCE).map(run))));
  return results;
}
