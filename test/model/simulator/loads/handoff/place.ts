/** A place in memory, which all instances reach over a network. It reads what it is given, and checks who takes what. */
import { brotliDecompressSync } from 'node:zlib';
import type { Place } from 'spillway';
import type { App } from '../../app.js';
import type { Simulation } from '../../simulation.js';

type PartEntry = { number: number; takenCounts?: number[] };
type Manifest = { holder: string | null; after?: string; parts: PartEntry[] | null };
type Piece = { kind: string; sizeBytes?: number; batch?: object };
type Stored = Readonly<{ bytes: Uint8Array; app: App; atMs: number }> &
  // For each piece of a part, the numbers of its messages.
  Readonly<{ manifest?: Manifest; pieces?: number[][] }>;

/** What the place knows of the instance that an app runs on. */
export interface Caller {
  cutOffUntilMs: number;
  /** The numbers of the messages that its store may have. */
  readonly numbers: Set<number>;
  /** Its requests that are yet to take effect. */
  readonly travelling: Set<() => void>;
}

const SILENT_MS = 60_000;
const MISHAPS = ['fails', 'fails after it took effect', 'takes effect after it failed', 'hangs', 'is slow'] as const;

export class SimulatedPlace {
  /** The parcels that were taken from a silent holder, and the numbers of their messages. */
  readonly takenOver = new Set<string>();
  readonly mayRepeat = new Set<number>();
  /** By parcel, how many messages were there when an app declared it whole. */
  readonly wholeCounts = new Map<App, Map<string, number>>();
  readonly #simulation: Simulation;
  readonly #objects = new Map<string, Stored>();
  /** The parts that came when their parcel was no longer their writer's to add to. */
  readonly #strays = new Set<string>();
  readonly #latencyMaxMs: number;

  constructor(simulation: Simulation) {
    this.#simulation = simulation;
    this.#latencyMaxMs = simulation.random.pick([1, 30, 400]);
  }

  /** The names of all objects but those that came too late for anyone to know what they are. */
  get names(): string[] {
    return [...this.#objects.keys()].filter((name) => !this.#strays.has(name));
  }

  hasStrays(id: string): boolean {
    return [...this.#strays].some((name) => name.startsWith(id));
  }

  /** The numbers of the messages that would arrive if all stores were lost now. */
  safeNumbers(): Set<number> {
    const ids = new Set(this.names.map(idOf));
    return new Set([...ids].flatMap((id) => this.#numbersIn(id)));
  }

  placeFor(app: App, caller: Caller): Place {
    const objects = this.#objects;
    const ask = <Result>(what: string, apply: () => Result): Promise<Result> => this.#ask(app, caller, what, apply);
    return {
      description: 'the place',
      list: () => ask('list', () => this.#list()),
      read: (name) =>
        ask(`read ${name}`, () => {
          for (const number of objects.get(name)?.pieces?.flat() ?? []) caller.numbers.add(number);
          return objects.get(name)?.bytes.slice();
        }),
      // Not copied until it arrives, so that memory which is used again too soon shows.
      create: (name, bytes) => ask(`create ${name}`, () => this.#create(app, name, Uint8Array.from(bytes))),
      delete: (name) => ask(`delete ${name}`, () => void objects.delete(name)),
    };
  }

  /** A request goes on whatever becomes of its sender, and does not end when it is aborted. */
  #ask<Result>(app: App, caller: Caller, what: string, apply: () => Result): Promise<Result> {
    const simulation = this.#simulation;
    const { machine, random } = simulation;
    machine.step(app.process, 'send');
    const mishap = simulation.now() < caller.cutOffUntilMs ? random.pick(['fails', 'hangs']) : this.#pickMishap();
    const travelMs = (): number => random.scale(0.1, mishap === 'is slow' ? 8000 : this.#latencyMaxMs);
    // Each request marks a step of leaving or of taking in.
    if (simulation.uses('faults between requests', 0.06, 0.7)) machine.after(travelMs(), () => simulation.strike());
    return new Promise((resolve, reject) => {
      const answer = (tell: () => void): void => void app.process.post(machine.nowMs + travelMs(), tell);
      const fail = (): void => answer(() => reject(new Error('read ECONNRESET')));
      const arrive = (): void => {
        if (!caller.travelling.delete(arrive)) return;
        const result = apply();
        app.log(`${what}: ${result instanceof Uint8Array ? 'found' : Array.isArray(result) ? result.length : result}`);
        if (mishap === 'fails after it took effect') fail();
        else answer(() => resolve(result));
      };
      if (mishap) app.log(`${what} ${mishap}`);
      if (mishap === 'fails' || mishap === 'takes effect after it failed') fail();
      if (mishap === 'fails' || mishap === 'hangs') return;
      caller.travelling.add(arrive);
      machine.after(mishap === 'takes effect after it failed' ? random.scale(400, 3000) : travelMs(), arrive);
    });
  }

  #pickMishap(): string | undefined {
    const simulation = this.#simulation;
    if (!simulation.isFaulty || simulation.faults.length === 0) return undefined;
    const mishap = MISHAPS.find((each) => simulation.has(each, 0.3) && simulation.random.chance(0.05));
    if (mishap) simulation.disturb(`a request ${mishap}`, mishap === 'hangs' ? 20_000 : 16_000);
    return mishap;
  }

  #list(): string[] {
    const simulation = this.#simulation;
    for (const id of new Set(this.names.map(idOf))) {
      const { manifest, atMs = 0 } = this.#lastManifest(id)?.[1] ?? {};
      const isSilent = manifest?.holder && simulation.now() - atMs > SILENT_MS / 2;
      simulation.check(!isSilent || !simulation.isCalm(atMs - SILENT_MS), () => `The hold on ${id} is not renewed.`);
    }
    return [...this.#objects.keys()];
  }

  #create(app: App, name: string, bytes: Uint8Array): boolean {
    const there = this.#objects.get(name);
    if (there) return Buffer.compare(there.bytes, bytes) === 0;
    const simulation = this.#simulation;
    const id = idOf(name);
    const recordsAt = 24 + Buffer.from(bytes).readUInt32LE(16);
    const head = JSON.parse(brotliDecompressSync(bytes.subarray(24, recordsAt)).toString());
    const stored = { bytes, app, atMs: simulation.now() };
    const [lastName, last] = this.#lastManifest(id) ?? [];
    if (name.endsWith('.manifest')) {
      app.log(`${name} is ${JSON.stringify(head)}`);
      if (last && name > (lastName as string)) this.#checkChange(id, last, head, app);
      this.#objects.set(name, { ...stored, manifest: head });
      return true;
    }
    const pieces = this.#numbersByPiece(head, brotliDecompressSync(bytes.subarray(recordsAt)));
    app.log(`${name} has ${JSON.stringify(pieces)}`);
    if (last?.manifest?.parts !== null) this.#strays.add(name);
    if (!name.endsWith('000000000.part')) simulation.reach('a parcel of several parts');
    this.#objects.set(name, { ...stored, pieces });
    return true;
  }

  #numbersByPiece(pieces: Piece[], records: Buffer): number[][] {
    let end = 0;
    return pieces.map(({ kind, batch, sizeBytes = 0 }) => {
      this.#simulation.reach(`a parcel has ${batch ? 'a batch in doubt' : kind}`);
      end += sizeBytes;
      const text = records.toString('latin1', end - sizeBytes, end);
      return [...text.matchAll(/\{"number":(\d+)/g)].map(([, number]) => Number(number));
    });
  }

  #checkChange(id: string, last: Stored, next: Manifest, app: App): void {
    const simulation = this.#simulation;
    const { holder, parts } = last.manifest as Manifest;
    if (next.after) simulation.reach('a parcel goes on from another');
    if (next.parts?.some(({ takenCounts }) => takenCounts)) simulation.reach('a part is left half taken');
    if (holder === next.holder && parts === null && next.parts?.length) {
      const missing = next.parts.find(({ number }) => !this.#objects.has(partName(id, number)));
      simulation.check(!missing, () => `${id} is declared whole without its part ${missing?.number}.`);
      this.wholeCounts.set(app, (this.wholeCounts.get(app) ?? new Map()).set(id, this.#numbersIn(id).length));
    }
    if (holder === null || next.holder === null || holder === next.holder) return;
    const silentMs = simulation.now() - last.atMs;
    // Late requests can bring back several manifests of a parcel that has gone.
    const hasParts = this.names.some((name) => name.startsWith(id) && name.endsWith('.part'));
    simulation.check(
      silentMs >= SILENT_MS || !hasParts,
      () => `${id} is taken from a holder that renewed it ${silentMs} ms ago.`,
    );
    simulation.reach(parts ? 'a parcel is taken over' : 'a parcel is taken over from its writer');
    this.takenOver.add(id);
    for (const number of this.#numbersIn(id)) this.mayRepeat.add(number);
  }

  #lastManifest(id: string): [string, Stored] | undefined {
    const names = [...this.#objects.keys()].filter((name) => name.startsWith(id) && name.endsWith('.manifest'));
    const name = names.sort().at(-1);
    return name === undefined ? undefined : [name, this.#objects.get(name) as Stored];
  }

  /** What a store that took the parcel now would get. */
  #numbersIn(id: string): number[] {
    const parts = this.#lastManifest(id)?.[1].manifest?.parts;
    return [...this.#objects].flatMap(([name, { pieces = [] }]) => {
      const entry = parts?.find(({ number }) => partName(id, number) === name);
      if (!entry && !(parts === null && name.startsWith(id))) return [];
      return pieces.flatMap((numbers, index) => numbers.slice(entry?.takenCounts?.[index] ?? 0));
    });
  }
}

function idOf(name: string): string {
  return name.split('.')[0];
}

function partName(id: string, number: number): string {
  return `${id}.${String(number).padStart(9, '0')}.part`;
}
