/** Instances that come and go, each with a folder of its own and one or two apps, and the place that they share. */
import type { OpenOptions } from 'spillway';
import type { App } from '../../app.js';
import { cut, ENGINE_CODES } from '../../faults.js';
import type { Process, Step } from '../../machine/machine.js';
import type { Load, Simulation } from '../../simulation.js';
import { type Caller, SimulatedPlace } from './place.js';

export interface Instance extends Caller {
  readonly options: OpenOptions;
  /** All that have run on it. */
  readonly apps: App[];
  /** The index of the app that consumes, if any does. */
  readonly consumerIndex: number | undefined;
  /** A limit for each of its queues. */
  readonly queueBytes: number | undefined;
  brokerDownUntilMs: number;
  /** No app starts on it before then. */
  downUntilMs: number;
  isRetiring: boolean;
}

/** Each costs a new store, which is most of what a seed takes. */
const REPLACEMENTS_MAX = 5;
/** For so long, an engine may not have noticed that an app has died. */
const UNNOTICED_MS = 3000;
const HANDOFF_CALLS = ['beginLeaving', 'readPart', 'endLeaving', 'holds', 'takeIn'];

export class Fleet implements Load {
  readonly place: SimulatedPlace;
  readonly appCount: number;
  /** A folder has been deleted though its store had not handed everything over. */
  hasLostFolder = false;
  readonly #simulation: Simulation;
  /** By the index of an app. */
  #instances: Instance[] = [];
  readonly #instanceOf = new Map<App, Instance>();
  #replacementCount = 0;
  #heir: Instance | undefined;

  readonly actions = [
    (app: App): void => {
      const { apps, random } = this.#simulation;
      // Those that start together race for the same parcels.
      for (const each of random.pick([[], [app], [app], apps])) this.#replace(each, 'closes');
    },
  ];

  readonly faults: Record<string, () => void> = {
    'kill an instance': () => this.#replace(this.#pickApp(), 'is killed'),
    'freeze an instance': () =>
      this.#disturb('an instance is frozen', (instance, untilMs) => {
        for (const process of this.#processesOf(instance)) process.stalledUntilMs = untilMs;
        for (const code of ENGINE_CODES) this.#simulation.expectedCodes.add(code);
      }),
    'cut an instance off': () =>
      this.#disturb('an instance cannot reach the place', (instance, untilMs) => {
        instance.cutOffUntilMs = untilMs;
      }),
  };

  constructor(simulation: Simulation) {
    const { random, computer } = simulation;
    this.#simulation = simulation;
    this.place = new SimulatedPlace(simulation);
    for (const appCount of random.pick([[1], [2], [1, 1], [1, 1], [2, 1], [1, 1, 1]]))
      this.#instances.push(...Array(appCount).fill(this.#newInstance(this.#instances.length)));
    this.appCount = this.#instances.length;
    computer.probes.beforeAnswer = (name) => this.#strikeAt(name);
    if (!simulation.uses('tiny parts', 1, 0.7)) return;
    const [partBytes, pieceBytes, readBytes, stepBytes] = [0, 1, 2, 3].map(() => random.pick([1, 2000, 10_000]));
    Object.assign(computer.probes, { partBytes, pieceBytes, readBytes, stepBytes });
  }

  instanceOf(app: App): Instance {
    return this.#instanceOf.get(app) as Instance;
  }

  /** The last one, which has to deliver all that is left. */
  isHeir(instance: Instance): boolean {
    return instance === this.#heir;
  }

  isDown(index: number): boolean {
    return this.#simulation.now() < this.#instances[index].downUntilMs;
  }

  /** Returns what a new app is to open. */
  admit(app: App): OpenOptions {
    const instance = this.#instances[app.index];
    instance.apps.push(app);
    this.#instanceOf.set(app, instance);
    return { ...instance.options, handoff: this.place.placeFor(app, instance) };
  }

  opened(app: App): void {
    const simulation = this.#simulation;
    if (simulation.faults.length > 0) simulation.expectedCodes.add('ERR_HANDOFF');
    app.store.on('error', ({ message }) => {
      const [id = ''] = /\w{9}-\w{16}/.exec(message) ?? [];
      const isTrue = message.includes('has taken over the backlog ')
        ? this.place.takenOver.has(id)
        : !/is (missing|damaged)/.test(message) || id === '' || this.place.hasStrays(id);
      simulation.check(isTrue, () => `${app.process.name} is told what is not so: ${message}`);
    });
  }

  closed(app: App): void {
    const simulation = this.#simulation;
    const { handedOff = 0, handoffError } = app.closed ?? {};
    app.log(`has closed: ${JSON.stringify(app.closed)}`);
    if (handedOff > 0) simulation.reach('a backlog is handed over');
    if (handoffError) simulation.reach(handedOff > 0 ? 'a handoff fails at its end' : 'a handoff fails');
    const safeCount = [...(this.place.wholeCounts.get(app)?.values() ?? [])].reduce((sum, count) => sum + count, 0);
    // Ticks and steps have no numbers.
    const mayHaveOthers = simulation.has('schedules', 0.3) || simulation.has('work of several steps', 0.3);
    simulation.check(
      handedOff <= safeCount || mayHaveOthers,
      () => `Of ${handedOff} handed off, ${safeCount} are safe.`,
    );
    simulation.check(
      !handoffError || simulation.isFaulty || !simulation.isCalm(app.abortsAtMs - 60_000),
      () => `${handoffError}`,
    );
  }

  /** Call it until it returns true. All instances close, but perhaps one, and all apps move to the one that is left. */
  gather(): boolean {
    const simulation = this.#simulation;
    const instances = this.#instances;
    if (instances.some(({ isRetiring, downUntilMs }) => isRetiring || simulation.now() < downUntilMs)) return false;
    if (this.#heir) return instances.every((instance) => instance === this.#heir);
    const [first] = instances;
    const mayStay = first.consumerIndex === 0 && simulation.random.chance(0.7);
    this.#heir = mayStay ? first : { ...this.#newInstance(0), consumerIndex: 0 };
    for (const instance of new Set(instances)) if (instance !== this.#heir) void this.#retire(instance, 'closes');
    return false;
  }

  #newInstance(firstIndex: number): Instance {
    const simulation = this.#simulation;
    const { random, computer } = simulation;
    const { overflow: _, maxBytes: __, ...options } = simulation.options;
    const limit = (feature: string, sizes: number[]): number | undefined =>
      simulation.uses(feature, 0.7) ? random.pick(sizes) : undefined;
    const maxBytes = limit('instances with little room', [12_000, 30_000]);
    return {
      options: { ...options, path: computer.disk.newFolder(), ...(maxBytes && { maxBytes }) },
      queueBytes: limit('queues with little room', [7000, 12_000]),
      consumerIndex: random.chance(0.5) ? firstIndex : undefined,
      brokerDownUntilMs: random.chance(0.5) ? Infinity : 0,
      ...{ apps: [], numbers: new Set(), travelling: new Set(), cutOffUntilMs: 0, downUntilMs: 0, isRetiring: false },
    };
  }

  /** In the turn in which an engine answers one of the calls of a handoff. */
  #strikeAt(name: string): void {
    const simulation = this.#simulation;
    const { machine, random, computer } = simulation;
    const isDue = simulation.isFaulty && simulation.faults.length > 0 && HANDOFF_CALLS.includes(name);
    if (!isDue || !simulation.uses(`a fault at ${name}`, name === 'holds' ? 0.02 : 0.15, 0.4)) return;
    const engine = machine.running;
    const spring = random.pick([
      () => simulation.strike(),
      () => {
        for (const socket of [...computer.network.sockets])
          if (socket.process === engine) cut(simulation, socket, random.chance(0.5));
      },
      () => {
        const victim = random.pick([engine, engine, engine.founder]);
        simulation.disturb(`an ${victim.role} is killed in a handoff`, 0, ...ENGINE_CODES);
        machine.kill(victim);
      },
    ]);
    const steps: Step[] = name === 'readPart' ? ['send'] : ['before commit', 'after commit', 'send'];
    engine.trap = { step: random.pick(steps), count: 1, spring };
  }

  #pickApp(): App | undefined {
    return this.#simulation.random.pick(this.#simulation.apps);
  }

  #processesOf({ apps }: Instance): Process[] {
    return this.#simulation.machine.processes.filter(({ founder }) => apps.some(({ process }) => process === founder));
  }

  #disturb(what: string, hit: (instance: Instance, untilMs: number) => void): void {
    const simulation = this.#simulation;
    const durationMs = simulation.random.chance(0.5) ? 130_000 : simulation.random.scale(100, 40_000);
    // A request that hangs is given up after 20 s.
    simulation.disturb(what, durationMs + 20_000);
    hit(simulation.random.pick(this.#instances), simulation.now() + durationMs);
  }

  #replace(app: App | undefined, how: 'closes' | 'is killed'): void {
    const instance = app && this.#instances[app.index];
    if (!instance || !this.#simulation.isFaulty) return;
    if (how === 'is killed') {
      this.#simulation.disturb('an instance is killed');
      for (const process of this.#processesOf(instance)) this.#simulation.machine.kill(process);
    }
    if (!instance.isRetiring && !this.isDown(app.index) && this.#replacementCount++ < REPLACEMENTS_MAX)
      void this.#retire(instance, how);
  }

  /** Ends its apps. Their successors start on the same folder, or on a new instance. */
  async #retire(instance: Instance, how: 'closes' | 'is killed'): Promise<void> {
    const simulation = this.#simulation;
    const { machine, random } = simulation;
    const startMs = simulation.now();
    machine.log(`${instance.options.path} ${how}`);
    instance.isRetiring = true;
    const mayRestart = how === 'closes' && simulation.isFaulty && simulation.uses('an app starts as others close', 0.5);
    const lastStartMs = startMs + (mayRestart ? random.scale(100, 3000) : 0);
    do {
      if (simulation.now() > lastStartMs) instance.downUntilMs = Infinity;
      const app = random.pick(instance.apps.filter(({ isOpen }) => isOpen));
      const isHasty = simulation.faults.length > 0 && simulation.isFaulty;
      app?.post(() => app.close(isHasty ? { timeoutMs: random.pick([0, 2000, 25_000]) } : {}));
      await machine.sleep(random.scale(0.1, 30) + (simulation.now() - startMs) / 8);
    } while (this.#processesOf(instance).length > 0);
    instance.isRetiring = false;
    const apps = instance.apps.filter(
      ({ diedAtMs, endedAtMs }) => endedAtMs > startMs - (diedAtMs < Infinity ? UNNOTICED_MS : 0),
    );
    const isClean = apps.length > 0 && apps.every(({ closed }) => closed && !closed.handoffError);
    if (isClean) instance.numbers.clear();
    if (!this.#heir && random.chance(isClean ? 0.15 : 0.5)) {
      simulation.reach(isClean ? 'a folder is kept after a handoff' : 'a folder is kept with its backlog');
      const isSlow = !isClean && simulation.uses('a slow restart', 0.5, 0.4);
      instance.downUntilMs = simulation.now() + (isSlow ? 130_000 : 0);
      return;
    }
    this.#deleteFolder(instance, isClean);
    const next = this.#heir ?? this.#newInstance(this.#instances.indexOf(instance));
    this.#instances = this.#instances.map((each) => (each === instance ? next : each));
  }

  #deleteFolder(instance: Instance, isClean: boolean): void {
    const simulation = this.#simulation;
    simulation.machine.log(`${instance.options.path} is deleted${isClean ? '' : ' with what it holds'}`);
    simulation.reach(isClean ? 'a folder is deleted after a handoff' : 'a folder is deleted with its backlog');
    simulation.computer.disk.abandon(instance.options.path);
    if (isClean) return;
    this.hasLostFolder = true;
    for (const arrive of [...instance.travelling]) arrive();
    const safe = this.place.safeNumbers();
    for (const message of simulation.books.flatMap(({ messages }) => messages))
      message.mayBeLost ||= instance.numbers.has(message.value.number) && !safe.has(message.value.number);
  }
}
