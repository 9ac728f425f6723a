import type { EngineEvent } from '../protocol/calls.js';
import { keepBytes } from '../recovery/set-aside.js';
import type { Storage } from '../recovery/storage.js';
import type { Intake } from '../ring/intake.js';
import type { Key } from '../wal/keys.js';
import type { Rows } from '../wal/rows.js';
import type { Clock, Context } from './context.js';
import type { Ledger } from './ledger.js';

/** The current turn: its clock readings, and the effects that wait for its commit. */
export class Turn implements Context {
  nowMs = 0;
  steadyMs = 0;
  /** No message is moved before this steady time. */
  moveAtMs = 0;
  ledger: Ledger | undefined;
  readonly #folder: string;
  readonly #storage: Storage;
  readonly #intake: Intake;
  readonly #emit: (event: EngineEvent) => void;
  /** Asking the kernel costs three system calls, so an answer is kept until the next patrol. */
  readonly #liveness = new Map<number, boolean>();
  #events: EngineEvent[] = [];
  #effects: (() => void)[] = [];

  constructor(folder: string, storage: Storage, intake: Intake, emit: (event: EngineEvent) => void) {
    this.#folder = folder;
    this.#storage = storage;
    this.#intake = intake;
    this.#emit = emit;
  }

  get rows(): Rows {
    return this.#storage.rows;
  }

  get isShortOfSpace(): boolean {
    return this.#storage.isShort;
  }

  get mayMove(): boolean {
    return this.steadyMs >= this.moveAtMs;
  }

  begin(clock: Clock): void {
    this.nowMs = clock.wallMs();
    this.steadyMs = clock.steadyMs();
  }

  /** Events go first, so that whoever gets a reply has heard what led to it. Returns whether there was any effect. */
  commit(): boolean {
    const events = this.#events;
    const effects = this.#effects;
    this.#events = [];
    this.#effects = [];
    for (const event of events) this.#emit(event);
    for (const effect of effects) effect();
    return effects.length > 0;
  }

  abandon(): void {
    this.ledger = undefined;
    this.#events = [];
    this.#effects = [];
  }

  emit(event: EngineEvent): void {
    this.#events.push(event);
  }

  afterCommit(effect: () => void): void {
    this.#effects.push(effect);
  }

  nextSequence(): number {
    return ++(this.ledger as Ledger).row.sequence;
  }

  isAlive(holder: number): boolean {
    const alive = this.#liveness.get(holder) ?? this.#intake.isAlive(holder);
    this.#liveness.set(holder, alive);
    return alive;
  }

  forgetLiveness(): void {
    this.#liveness.clear();
  }

  damaged(key: Key, bytes: Buffer, lostCount: number): void {
    const name = this.ledger?.queues.get(key[1])?.name;
    const place = name === undefined ? 'A row' : `A row of the queue ${JSON.stringify(name)}`;
    const loss = lostCount === 1 ? '1 message in it is lost' : `${lostCount} messages in it are lost`;
    const kept = keepBytes(this.#folder, `row-${key.join('-')}`, bytes);
    const message = `${place} in ${this.#folder} is damaged: ${loss}, and the rest carry on. ${kept}`;
    this.emit({ event: 'error', detail: { code: 'ERR_DAMAGED', message } });
  }
}
