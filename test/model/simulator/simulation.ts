/** One seed: apps use a store through faults, the faults stop, all work must end, and the books must add up. */
import type { OpenOptions } from 'spillway';
import { App } from './app.js';
import { Activity, type Book } from './book.js';
import { FAULTS } from './faults.js';
import { Fleet } from './loads/handoff/fleet.js';
import { HANDOFF_LOADS, LOADS } from './loads/index.js';
import { Computer } from './machine/computer.js';
import { describe, Machine } from './machine/machine.js';
import type { Product } from './machine/product.js';
import { Random } from './machine/random.js';

/** Something that apps do with the store, and what must hold of it. All of it goes through the public API. */
export interface Load {
  /** Each time that an app has opened the store. */
  opened?(app: App): void;
  /** Its `close` has resolved. */
  closed?(app: App): void;
  /** One of all loads' actions is picked at a time. Name one twice to have it picked more often. */
  readonly actions?: readonly ((app: App) => unknown)[];
  /** The faults have stopped. Undo whatever holds work back. */
  release?(app: App): Promise<void>;
  /** Resolves once its work has ended, and checks how. */
  audit?(app: App): Promise<void>;
  /** For a store whose engine has gone to sleep. */
  wake?(app: App): Promise<void>;
}

/** How long the effects of a fault may last: an engine that has failed often is started again after 2 s. */
const RECOVERY_MS = 3000;
/** Any phase of the end must be over in this time. A hung handler keeps its slot for 10 s. */
const PATIENCE_MS = 150_000;
/** A parcel whose holder has died waits for up to 90 s, and another may wait behind it. */
const HANDOFF_PATIENCE_MS = 500_000;
const IDLE_MS = 12_000;
const IDLE_TASKS_MAX = 20;

export function isHandoffSeed(seed: number): boolean {
  return seed % 10 === 0;
}

export class Simulation {
  readonly machine: Machine;
  readonly computer: Computer;
  readonly random: Random;
  /** Those that run. One that ends is replaced. */
  readonly apps: App[] = [];
  readonly books: Book[] = [];
  readonly options: OpenOptions;
  /** The codes of the errors that the faults so far can explain. */
  readonly expectedCodes = new Set<string>();
  /** An app has ended without closing its store in good order. */
  readonly deaths = new Activity(this);
  /** An app has stood still in the midst of its code, perhaps between the product's reading of the clock and ours. */
  readonly heldApps = new Activity(this);
  /** An app has died in the midst of a task, perhaps between the start of a job and the call of its handler. */
  readonly unseenStarts = new Activity(this);
  readonly clockJumps = new Activity(this);
  readonly diskTrouble = new Activity(this);
  readonly powerCutsAtMs: number[] = [];
  readonly loads: Load[];
  /** In a seed whose apps run on several instances, which hand their backlogs over. */
  readonly fleet: Fleet | undefined;
  /** Those that this seed has. */
  readonly faults: ((simulation: Simulation) => void)[];
  isFaulty = true;
  isPowerOff = false;
  readonly #seed: number;
  readonly #troubles: { fromMs: number; untilMs: number }[] = [];
  #highestWallMs = 0;
  #isOver = false;
  #isClosing = false;

  constructor(seed: number, product: Product, log: (line: string) => void) {
    this.#seed = seed;
    this.random = new Random(seed);
    this.machine = new Machine(this.random, log);
    this.computer = new Computer(this.machine, product);
    const { disk, network } = this.computer;
    if (this.has('pauses inside tasks', 0.7)) this.machine.stepsPerPause = this.random.scale(10, 500);
    // With both, a large grant would take longer than any promise about time allows.
    if (this.has('small socket buffers', 0.2)) network.bufferBytes = this.random.pick([2048, 8192]);
    else if (this.has('slow sockets', 0.3)) network.latencyMaxMs = 5;
    this.options = { path: disk.newFolder(), laneBytes: 65_536, maxWaitMs: this.random.pick([20, 200]) };
    if (this.has('intakes that are cut short', 0.25)) this.computer.probes.intakeBytes = this.random.pick([1, 400]);
    if (this.has('another syncIntervalMs', 0.3)) this.options.syncIntervalMs = this.random.pick([5, 30, 400]);
    if (this.has('small store', 0.1)) {
      this.options.maxBytes = 2 ** 19;
      this.options.overflow = this.has('drop-oldest') ? 'drop-oldest' : 'reject';
    }
    disk.isTight = this.has('full disk', 0.3) && this.has('a disk with little room', 0.6);
    const fleet = isHandoffSeed(seed) ? new Fleet(this) : undefined;
    const faults = this.has('faults', fleet ? 0.7 : 0.8) ? Object.entries({ ...FAULTS, ...fleet?.faults }) : [];
    this.faults = faults
      .filter(([name]) => this.has(name, fleet && name in fleet.faults ? 0.5 : 0.3))
      .map(([, fault]) => fault);
    this.fleet = fleet;
    this.loads = fleet ? [fleet, ...HANDOFF_LOADS.map((load) => load(this, fleet))] : LOADS.map((load) => load(this));
  }

  /** Pushes may be refused at any time, and results go early. */
  get isShortOfRoom(): boolean {
    return this.options.maxBytes !== undefined || this.computer.disk.isTight;
  }

  /** Whether this seed has a feature. Each has only some, since a bug that needs a few is often hidden by the others. */
  has(feature: string, share = 0.5): boolean {
    let hash = this.#seed;
    for (let index = 0; index < feature.length; index++) hash = Math.imul(hash, 31) + feature.charCodeAt(index);
    return new Random(hash).chance(share);
  }

  /** Whether a feature that this seed may have is to be used now. */
  uses(feature: string, share: number, seedShare?: number): boolean {
    const isUsed = this.has(feature, seedShare) && this.random.chance(share);
    if (isUsed) this.reach(feature);
    return isUsed;
  }

  reach(what: string): void {
    this.machine.reached.add(what);
  }

  /** The steady time. No two readings are equal, so they also give the order of events. */
  now(): number {
    this.machine.nowMs += 0.0001;
    return this.machine.nowMs;
  }

  /** The latest that the wall clock has shown. */
  highestWallMs(): number {
    this.#highestWallMs = Math.max(this.#highestWallMs, this.machine.wallMs);
    return this.#highestWallMs;
  }

  check(holds: unknown, describe: () => string): void {
    if (!holds) this.machine.fail(describe());
  }

  /** Promises about time are not kept during a fault, or just after it. */
  disturb(what: string, durationMs = 0, ...codes: string[]): void {
    this.machine.log(`FAULT: ${what}${durationMs ? ` for ${durationMs.toFixed(0)} ms` : ''}`);
    this.reach(what);
    this.#troubles.push({ fromMs: this.now(), untilMs: this.now() + durationMs + RECOVERY_MS });
    for (const code of codes) this.expectedCodes.add(code);
  }

  isCalm(fromMs: number, untilMs: number = this.now()): boolean {
    return !this.#troubles.some((trouble) => trouble.fromMs < untilMs && trouble.untilMs > fromMs);
  }

  startApp(index: number, delayMs: number): void {
    this.machine.after(delayMs, () => {
      if (this.isPowerOff || this.fleet?.isDown(index)) this.startApp(index, 50);
      else if (!this.#isClosing) this.apps[index] = new App(this, index);
    });
  }

  /** Has the app do one thing. */
  act(app: App): void {
    app.post(() => this.random.pick(this.loads.flatMap((load) => load.actions ?? []))(app));
  }

  /** Has one of this seed's faults happen. */
  strike(): void {
    if (this.isFaulty && !this.isPowerOff) this.random.pick(this.faults)?.(this);
  }

  /** Call it from a macrotask. */
  run(): void {
    this.#direct().then(
      () => {
        this.#isOver = true;
      },
      (error) => this.machine.fail(`The simulator threw ${describe(error)}`),
    );
    try {
      this.machine.run(() => this.#isOver);
      this.check(this.#isOver, () => 'Nothing is left to happen.');
    } finally {
      this.machine.shutDown();
      this.computer.disk.remove();
    }
  }

  async #direct(): Promise<void> {
    const { machine, random, apps, loads } = this;
    const appCount = this.fleet?.appCount ?? random.pick([1, 2, 2, 3]);
    for (let index = 0; index < appCount; index++) this.startApp(index, random.scale(0.1, 100));
    await this.#work();
    this.isFaulty = false;
    machine.log('The faults stop.');
    for (const process of machine.processes) process.trap = undefined;
    const isReady = (): boolean => apps.filter((app) => app.isOpen).length === appCount;
    await this.#until('the apps open the store', () => isReady() && this.isCalm(this.now()));
    if (this.fleet) {
      await this.#until('one instance is left', () => this.fleet?.gather() === true);
      await this.#until('its apps open the store', isReady);
    }
    await this.#phase('the queues are released', (app) => Promise.all(loads.map((load) => load.release?.(app))));
    await this.#until('all calls are answered', () => apps.every((app) => app.pending.size === 0));
    await this.#phase('all work ends', (app) => Promise.all(loads.map((load) => load.audit?.(app))));
    if (this.uses('an idle engine', 1, 0.3)) await this.#checkSleep();
    this.#isClosing = true;
    for (const app of apps) app.post(() => app.close());
    await this.#until('all processes end', () => machine.processes.length === 1);
  }

  async #work(): Promise<void> {
    const { machine, random } = this;
    const faultShare = this.faults.length > 0 ? random.scale(0.01, 0.12) : 0;
    const gapMaxMs = random.pick([3, 30, 300]);
    for (let left = random.integer(20, 120); left > 0; ) {
      await machine.sleep(random.scale(0.05, gapMaxMs));
      const app = random.pick(this.apps);
      const isReady = app?.isOpen && app.process.stalledUntilMs < machine.nowMs;
      if (isReady) this.act(app);
      else await machine.sleep(random.scale(1, 500));
      left -= isReady ? 1 : 0.2;
      if (random.chance(faultShare)) this.strike();
      // Stores look at their place every half minute.
      if (this.fleet && random.chance(0.03)) await machine.sleep(random.scale(1000, 80_000));
      if (faultShare > 0 && this.has('power cut', 0.3) && random.chance(0.05)) this.computer.disk.snapshot();
    }
  }

  async #checkSleep(): Promise<void> {
    const { machine } = this;
    const countTasks = (): number => machine.processes.find(({ role }) => role === 'engine')?.taskCount ?? Number.NaN;
    await machine.sleep(IDLE_MS);
    const before = countTasks();
    await machine.sleep(IDLE_MS);
    const count = countTasks() - before;
    // A look at the place wakes it too.
    this.check(
      count <= (this.fleet ? 2 : 1) * IDLE_TASKS_MAX,
      () => `An idle engine woke ${count} times in ${IDLE_MS} ms.`,
    );
    await this.#phase('a push wakes the engine', (app) => Promise.all(this.loads.map((load) => load.wake?.(app))));
  }

  async #phase(what: string, work: (app: App) => Promise<unknown>): Promise<void> {
    const app = this.random.pick(this.apps);
    let isDone = false;
    app.post(async () => {
      await work(app);
      isDone = true;
    });
    await this.#until(what, () => isDone);
  }

  async #until(what: string, holds: () => boolean): Promise<void> {
    const startMs = this.now();
    this.machine.log(`Waiting until ${what}.`);
    while (!holds()) {
      const waitedMs = this.now() - startMs;
      const pending = (): string => this.apps.flatMap((app) => [...app.pending].map(({ what }) => what)).join('; ');
      this.check(
        waitedMs < (this.fleet ? HANDOFF_PATIENCE_MS : PATIENCE_MS),
        () => `The faults have stopped, but it never happens that ${what}. Open: ${pending()}`,
      );
      await this.machine.sleep(5 + waitedMs / 4);
    }
  }
}
