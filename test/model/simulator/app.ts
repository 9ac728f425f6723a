/** A process of the application, from `open` to its end. */
import type { Closed, OpenOptions, Queue, Store } from 'spillway';
import type { Book, Value } from './book.js';
import type { Started } from './machine/computer.js';
import { describe, KILLED, type Process } from './machine/machine.js';
import type { Programs } from './machine/product.js';
import type { Simulation } from './simulation.js';

/** Ends an action that a fault has spoilt. */
export const GIVEN_UP = new Error('The action was given up.');

const CLOSE_TIMEOUT_MS = 20_000;

export const codeOf = (error: unknown): string => (error as { code: string })?.code;

export class App {
  readonly index: number;
  readonly process: Process;
  library!: typeof import('spillway');
  store!: Store;
  isClosing = false;
  /** What its `close` has resolved with. */
  closed: Closed | undefined;
  /** When its closing stops waiting for jobs. */
  abortsAtMs = Infinity;
  /** When it ended without closing its store in good order. */
  diedAtMs = Infinity;
  endedAtMs = Infinity;
  /** The calls that have yet to be answered. */
  readonly pending = new Set<{ what: string }>();
  readonly #simulation: Simulation;
  readonly #started: Started;
  readonly #options: OpenOptions;
  #programs!: Programs;
  #hasClosedWell = false;

  constructor(simulation: Simulation, index: number) {
    this.#simulation = simulation;
    this.index = index;
    this.#started = simulation.computer.start('app');
    this.process = this.#started.process;
    this.process.onDeath.push(() => {
      this.endedAtMs = simulation.now();
      simulation.startApp(index, simulation.random.scale(1, 500));
      if (this.#hasClosedWell) return;
      this.diedAtMs = simulation.now();
      simulation.deaths.note();
      if (this.process.isOnStack || simulation.isPowerOff) simulation.unseenStarts.note();
      simulation.disturb('an app dies');
    });
    this.#started.emitter.on('SIGTERM', () => this.log('hears SIGTERM'));
    this.#options = simulation.fleet?.admit(this) ?? simulation.options;
    this.post(() => this.#open());
  }

  get isOpen(): boolean {
    return this.store !== undefined && !this.isClosing && !this.process.isDead;
  }

  log(text: string): void {
    this.#simulation.machine.log(`${this.process.name}: ${text}`);
  }

  queue(book: Book): Queue<Value> {
    return this.store.queue(book.name);
  }

  sleep(delayMs: number): Promise<void> {
    return this.#simulation.machine.sleep(delayMs, this.process);
  }

  /** For code that the product calls, which it may still do while a killed process is unwound. */
  checkAlive(): void {
    this.#simulation.machine.checkAlive(this.process);
  }

  /** Keeps its thread to itself. Call it before anything in this task has queued a microtask, or from a microtask. */
  block(what: string, durationMs: number): void {
    this.#simulation.disturb(what, durationMs);
    this.#simulation.machine.block(this.process, durationMs);
  }

  /** Runs an action as a task of its own, unless the store is closing by then. */
  post(action: () => unknown): void {
    this.process.post(this.#simulation.now(), () => this.isClosing || this.run(action));
  }

  async run(action: () => unknown): Promise<void> {
    try {
      await action();
    } catch (error) {
      const isExplained = error === GIVEN_UP || error === KILLED || this.process.isDead || this.expects(error);
      this.#simulation.check(
        isExplained,
        () => `${this.process.name} did not expect ${codeOf(error)}: ${describe(error)}`,
      );
    }
  }

  expects(error: unknown): boolean {
    return this.#simulation.expectedCodes.has(codeOf(error)) || (this.isClosing && codeOf(error) === 'ERR_CLOSED');
  }

  /** Traces a call, which must be answered in the end. */
  async ask<Answer>(what: string, call: () => Promise<Answer>): Promise<Answer> {
    const entry = { what };
    this.pending.add(entry);
    this.log(`${what}?`);
    try {
      const answer = await call();
      this.checkAlive();
      this.log(`${what}: ${typeof answer === 'object' ? 'answered' : answer}`);
      return answer;
    } catch (error) {
      this.checkAlive();
      this.log(`${what}: ${codeOf(error) ?? error}`);
      throw error;
    } finally {
      this.pending.delete(entry);
    }
  }

  /** Makes this app's pushes so far durable. */
  async flush(call: () => Promise<unknown> = () => this.store.flush()): Promise<void> {
    const pushed = this.#simulation.books.flatMap((book) => book.messages.filter(({ app }) => app === this));
    await this.ask(this.isClosing ? 'close' : 'flush', call);
    for (const message of pushed) message.isDurable = true;
  }

  /** Closes the store and exits. Nothing may be left that would keep the process alive. */
  async close(options: { timeoutMs?: number } = {}): Promise<void> {
    const simulation = this.#simulation;
    const startMs = simulation.now();
    this.isClosing = true;
    this.abortsAtMs = startMs + (options.timeoutMs ?? CLOSE_TIMEOUT_MS);
    await this.run(async () => {
      await this.flush(async () => {
        this.closed = await this.store.close(options);
      });
      for (const load of simulation.loads) load.closed?.(this);
      this.#hasClosedWell = !simulation.diskTrouble.since(startMs - 1000);
      await this.sleep(simulation.isCalm(startMs) ? 200 : 0);
      const open = simulation.isCalm(startMs) ? this.#started.listOpen() : [];
      simulation.check(open.length === 0, () => `${this.process.name} has closed its store, and still has ${open}.`);
    });
    this.exit();
  }

  /** What `spillway verify` finds wrong with its store. */
  async verify(): Promise<string[]> {
    return (await this.ask('verify', () => this.#programs.recovery().verify(this.#options.path))).problems;
  }

  hearStopSignal(): void {
    this.#started.emitter.emit('SIGTERM');
  }

  exit(code = 0): void {
    this.checkAlive();
    this.#started.emitter.emit('exit', code);
    this.#simulation.machine.kill(this.process, null, code);
  }

  async #open(): Promise<void> {
    const simulation = this.#simulation;
    await this.run(async () => {
      this.#programs = this.#started.load();
      this.library = this.#programs.library();
      this.store = await this.ask('open', () => this.library.open(this.#options));
    });
    if (!this.store) return this.exit(1);
    this.store.on('error', (error) => {
      this.log(`hears of ${error.code}: ${error.message}`);
      simulation.reach(`the event ${error.code}`);
      // These files are never synced, so a power cut can leave them damaged.
      const isFromPowerCut =
        simulation.powerCutsAtMs.length > 0 && error.code === 'ERR_DAMAGED' && /\/(ring |side\/)/.test(error.message);
      simulation.check(
        this.expects(error) || isFromPowerCut,
        () => `${this.process.name} did not expect the event ${error.code}: ${error}`,
      );
    });
    for (const load of simulation.loads) load.opened?.(this);
  }
}
