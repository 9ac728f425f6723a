import { toPlainError } from '../base/errors.js';
import type { Region } from '../base/region.js';
import { keepFile } from '../recovery/quarantine.js';
import {
  bodyAt,
  type Declaration,
  hasKin,
  isPlainMessage,
  Kind,
  kinAt,
  kindAt,
  labelsAt,
  queueKeyAt,
} from '../ring/envelope.js';
import type { RecordSink } from '../ring/intake.js';
import type { RecordRun } from '../wal/block-writer.js';
import type { Context } from './context.js';
import type { Catalog } from './queues/catalog.js';
import type { Floods } from './queues/floods.js';
import type { QueueState } from './queues/queue-state.js';

const LOADS_PER_TURN = 1024;
const RUNS_PER_TURN = 16;

/** Hands one turn's records from the lanes to their queues. */
export class IntakeSink implements RecordSink {
  hasEnough: boolean;
  readonly #folder: string;
  readonly #context: Context;
  readonly #catalog: Catalog;
  readonly #floods: Floods;
  readonly #loadedMax: number;
  #queue: QueueState | undefined;
  /** The last records, while they are neighbours for one queue: without extras, or any that it stores unadmitted. */
  #run: RecordRun | undefined;
  /** For a run of the second kind: where it ends at the latest, so that its room is checked now and then. */
  #unadmittedEnd = 0;
  #hasRefused = false;

  constructor(folder: string, context: Context, catalog: Catalog, floods: Floods) {
    this.#folder = folder;
    this.#context = context;
    this.#catalog = catalog;
    this.#floods = floods;
    this.hasEnough = floods.hasEnough;
    this.#loadedMax = catalog.loaded.size + LOADS_PER_TURN;
  }

  accept(region: Region, offset: number, sizeBytes: number): void {
    const key = queueKeyAt(region, offset);
    const isPlain = isPlainMessage(region, offset);
    const run = this.#run;
    const joins = this.#unadmittedEnd
      ? offset < this.#unadmittedEnd && kindAt(region, offset) !== Kind.declaration && !hasKin(region, offset)
      : isPlain;
    if (joins && offset === run?.end && region === run.region && key === this.#queue?.key) {
      run.end += sizeBytes;
      run.count++;
      return;
    }
    this.flush();
    const queue = this.#queue?.key === key ? this.#queue : this.#switchTo(key);
    if (kindAt(region, offset) === Kind.declaration) {
      this.#declare(queue, bodyAt(region, offset).toString(), labelsAt(region, offset));
      return;
    }
    const isKin = hasKin(region, offset);
    const defers = this.#floods.defers(queue, region, offset);
    const isParent = defers && isKin && !!kinAt(region, offset).parentOf;
    if (isParent) this.#floods.admitAllOf(queue);
    if (isKin && !this.#catalog.families.arrive(queue, region, offset)) return;
    if (defers && !isParent) {
      this.#run = { region, start: offset, end: offset + sizeBytes, count: 1 };
      this.#unadmittedEnd = offset + Math.ceil(this.#context.turnBytes / RUNS_PER_TURN);
    } else if (isPlain) {
      this.#run = { region, start: offset, end: offset + sizeBytes, count: 1 };
    } else {
      this.#floods.admit(queue, region, offset, sizeBytes);
      this.hasEnough ||= this.#floods.hasEnough;
    }
  }

  /** Hands over what has been held back. */
  flush(): void {
    if (!this.#run || !this.#queue) return;
    if (this.#unadmittedEnd) this.#floods.store(this.#queue, this.#run);
    else this.#queue.admitAll(this.#run);
    this.hasEnough ||= this.#floods.hasEnough;
    this.#run = undefined;
    this.#unadmittedEnd = 0;
  }

  damaged(path: string, position: number): void {
    this.#catalog.families.doubt();
    const message = `Accepted messages in ${path} could not be read and are lost. ${keepFile(this.#folder, path, position)}`;
    this.#context.emit({ event: 'error', detail: { code: 'ERR_DAMAGED', message } });
  }

  #declare(queue: QueueState, name: string, details: string): void {
    queue.declare(name);
    if (details === '') return;
    const { isRead, keepResultsMs, ...settings }: Declaration = JSON.parse(details);
    if (keepResultsMs) {
      queue.edit().keepResultsMs = Math.max(keepResultsMs, queue.row.keepResultsMs ?? 0);
      return;
    }
    if (isRead) {
      queue.usage.readerAnnouncedAtMs = this.#context.steadyMs;
      return;
    }
    const refusal = this.#catalog.refuseSettings(queue);
    if (!refusal) queue.configure(settings);
    else if (!this.#hasRefused) this.#context.emit({ event: 'error', detail: toPlainError(refusal, refusal.code) });
    this.#hasRefused ||= !!refusal;
  }

  #switchTo(key: number): QueueState {
    const catalog = this.#catalog;
    this.#queue = catalog.byKey(key);
    this.#queue.edit();
    this.hasEnough ||= catalog.loaded.size >= this.#loadedMax || catalog.changed.size >= this.#context.queuesPerTurn;
    return this.#queue;
  }
}
