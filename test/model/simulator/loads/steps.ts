/** Families and follow-ups, on queues of their own. They are all or nothing, and a parent runs after its children. */
import type { Child, Job, PushOptions } from 'spillway';
import { type App, codeOf } from '../app.js';
import type { Load, Simulation } from '../simulation.js';
import type { Fleet } from './handoff/fleet.js';
import { untilEmpty } from './handoff/traffic.js';

const QUEUES = ['steps0', 'steps1'];
const ATTEMPTS = 3;
const POLL_MS = 500;

/** One job. Its data is its place among all of them. */
interface Step {
  readonly number: number;
  readonly queue: string;
  readonly options: PushOptions;
  readonly children: Step[];
  /** The first job of its push. */
  root: Step;
  id?: string;
  /** For a follow-up: the job that pushed it, and in which of its runs. */
  origin?: Readonly<{ step: Step; run: Run }>;
  readonly runs: Run[];
  /** It may have been cancelled, purged or dropped, or have expired. */
  mayBeGone: boolean;
  mayBeDead: boolean;
  /** Of a job that an app has pushed itself: when that returned. */
  acceptedAtMs: number;
}

type Run = { hasReturned: boolean; readonly followUps: Step[] };

export function steps(simulation: Simulation, fleet?: Fleet): Load {
  return simulation.uses('work of several steps', 1, 0.3) ? new Steps(simulation, fleet) : {};
}

class Steps implements Load {
  readonly #simulation: Simulation;
  readonly #fleet: Fleet | undefined;
  readonly #all: Step[] = [];

  readonly actions = [...Array(3).fill((app: App) => this.#push(app)), (app: App) => this.#disturb(app)];

  constructor(simulation: Simulation, fleet: Fleet | undefined) {
    this.#simulation = simulation;
    this.#fleet = fleet;
  }

  /** A parcel that is taken over runs twice, and a folder that is lost takes parts of families with it. */
  get #isExact(): boolean {
    return !this.#fleet || !(this.#fleet.hasLostFolder || this.#fleet.place.takenOver.size > 0);
  }

  opened(app: App): void {
    const { random } = this.#simulation;
    if (this.#fleet && app.index !== this.#fleet.instanceOf(app).consumerIndex) return;
    const options = { attempts: ATTEMPTS, backoff: () => 20, concurrency: random.pick([1, 3]) };
    for (const name of QUEUES) app.store.queue<number>(name).consume((job) => this.#handle(app, job), options);
  }

  async audit(app: App): Promise<void> {
    const simulation = this.#simulation;
    const queues = QUEUES.map((name) => app.store.queue<number>(name));
    const clearUp = async (): Promise<void> => {
      for (const queue of queues) {
        for (const { data } of await app.ask('dead letters', () => queue.deadLetters())) {
          const step = this.#all[data];
          simulation.check(this.#mayHaveDied(step), () => `Step ${data} is a dead letter for no reason.`);
          step.mayBeGone = true;
          await app.ask('cancel', () => queue.cancel(step.id as string));
        }
      }
    };
    if (this.#fleet) {
      // Waiting parents could fill a tiny store, and keep their own children out.
      const larger = await app.ask('open', () => app.library.open({ path: app.store.path, maxBytes: 2 ** 20 }));
      await app.ask('close', () => larger.close());
      await untilEmpty(app, this.#fleet, clearUp);
    }
    for (let usedBytes = 1; usedBytes > 0; await app.sleep(POLL_MS)) {
      await clearUp();
      const stats = await app.ask('the steps leave nothing behind', () => app.store.stats());
      usedBytes = QUEUES.reduce((sum, name) => sum + stats.queues[name].usedBytes, 0);
    }
    if (this.#isExact) for (const step of this.#all) this.#checkRan(step);
  }

  #newStep(depth: number, root?: Step): Step {
    const simulation = this.#simulation;
    const { random } = simulation;
    const options: PushOptions = {};
    const number = this.#all.length;
    const mayBeGone = simulation.options.overflow === 'drop-oldest';
    const fixed = { number, queue: random.pick(QUEUES), options, children: [], runs: [] };
    const step = { ...fixed, mayBeGone, mayBeDead: false, acceptedAtMs: Infinity } as unknown as Step;
    step.root = root ?? step;
    this.#all.push(step);
    if (random.chance(0.15)) options.delayMs = random.pick([5, 300]);
    else if (random.chance(0.1)) options.ttlMs = random.pick([5, 300]);
    step.mayBeGone ||= options.ttlMs !== undefined;
    // Only jobs of different depths are above each other.
    if (random.chance(0.2)) options.group = `depth ${depth}`;
    if (random.chance(0.1)) options.dedupeKey = `step ${number}`;
    for (let left = random.chance([0.7, 0.3, 0][depth]) ? random.integer(1, 4) : 0; left > 0; left--)
      step.children.push(this.#newStep(depth + 1, step.root));
    return step;
  }

  #optionsOf({ options, children }: Step): PushOptions {
    const toChild = (child: Step): Child => ({
      queue: child.queue,
      value: child.number,
      options: this.#optionsOf(child),
    });
    return { ...options, children: children.map(toChild) };
  }

  #push(app: App): void {
    const step = this.#newStep(0);
    app.log(`pushes step ${step.number} ${JSON.stringify(this.#optionsOf(step))}`);
    step.id = app.store.queue(step.queue).tryPush(step.number, this.#optionsOf(step));
    app.checkAlive();
    if (step.id === undefined) step.origin = { step, run: { hasReturned: false, followUps: [] } };
    else step.acceptedAtMs = this.#simulation.now();
  }

  async #disturb(app: App): Promise<void> {
    const simulation = this.#simulation;
    const step = simulation.random.pick(this.#all.filter(({ id }) => id));
    if (!step) return;
    const queue = app.store.queue(step.queue);
    if (simulation.uses('cancelling a step', 0.5)) {
      step.mayBeGone = true;
      await app.ask(`cancel step ${step.number}`, () => queue.cancel(step.id as string));
    } else if (simulation.uses('retrying a dead step', 0.7)) await app.ask('retryDead', () => queue.retryDead());
  }

  async #handle(app: App, job: Job<number>): Promise<number> {
    const simulation = this.#simulation;
    const { random } = simulation;
    app.checkAlive();
    const step = this.#all[job.data];
    const run: Run = { hasReturned: false, followUps: [] };
    app.log(`step ${step.number} starts attempt ${job.attempt}`);
    step.id ??= job.id;
    simulation.check(job.id === step.id, () => `Step ${step.number} has another id than its push gave.`);
    this.#checkOrigin(step.root);
    step.runs.push(run);
    // A check that fails must not pass for a failure of the job.
    let hasRead = step.children.length === 0;
    if (!hasRead) {
      await app.run(async () => {
        const outcomes = await app.ask('children', () => job.children().catch((error) => this.#bear(step, error)));
        if (outcomes) this.#checkOutcomes(step, outcomes);
        hasRead = true;
      });
    }
    step.mayBeDead ||= !hasRead;
    if (!hasRead) throw new Error('The children could not be read.');
    if (random.chance(0.3)) job.progress(job.attempt);
    const pushCount = simulation.isFaulty && this.#all.length < 150 && random.chance(0.3) ? random.integer(1, 2) : 0;
    // A run fails if they find no room.
    step.mayBeDead ||= pushCount > 0 && (simulation.isShortOfRoom || !!this.#fleet || simulation.has('full disk', 0.3));
    for (let left = pushCount; left > 0 && !job.signal.aborted && !app.isClosing; left--) {
      const next = this.#newStep(1);
      next.origin = { step, run };
      next.id = job.push(next.queue, next.number, this.#optionsOf(next));
      run.followUps.push(next);
    }
    if (random.chance(0.5)) await app.sleep(random.scale(0.1, 100));
    if (simulation.isFaulty && random.chance(0.2)) {
      step.mayBeDead = true;
      throw random.chance(0.5) ? new Error('It fails.') : new app.library.UnrecoverableError();
    }
    app.checkAlive();
    run.hasReturned = !job.signal.aborted;
    return step.number;
  }

  /** A run may go on for a moment after its job has been cancelled, or given to another consumer by its closing. */
  #bear(step: Step, error: unknown): undefined {
    if (codeOf(error) !== 'ERR_JOB_GONE' || !(step.mayBeGone || step.runs.length > 1)) throw error;
    return undefined;
  }

  #mayHaveDied(step: Step): boolean {
    return step.mayBeDead || this.#simulation.deaths.since(0) || this.#simulation.diskTrouble.since(0);
  }

  #checkOrigin(root: Step): void {
    if (!root.origin) return;
    const { step, run } = root.origin;
    const simulation = this.#simulation;
    simulation.reach('a follow-up runs');
    simulation.check(run.hasReturned, () => `Step ${root.number} runs, though its push was refused or its run failed.`);
    const twin = step.runs.find((other) => other !== run && other.followUps.some((next) => this.#hasStarted(next)));
    simulation.check(!twin || !this.#isExact, () => `The follow-ups of two runs of step ${step.number} are stored.`);
  }

  #hasStarted(step: Step): boolean {
    return step.runs.length > 0 || step.children.some((child) => this.#hasStarted(child));
  }

  #checkOutcomes(parent: Step, outcomes: Awaited<ReturnType<Job['children']>>): void {
    const simulation = this.#simulation;
    simulation.reach('a parent runs');
    simulation.check(outcomes.length === parent.children.length, () => `Step ${parent.number} has other children.`);
    for (const [index, { id, result, error }] of outcomes.entries()) {
      const child = parent.children[index];
      const hasReturned = child.runs.some((run) => run.hasReturned);
      const isRight = {
        none: hasReturned && result === child.number,
        ERR_JOB_CANCELLED: child.mayBeGone,
        ERR_JOB_GONE: child.mayBeGone,
        ERR_DAMAGED: !this.#isExact,
      }[error ? codeOf(error) : 'none'];
      if (error) simulation.reach(isRight === undefined ? 'a child is dead' : 'a child is gone');
      simulation.check(
        (isRight ?? this.#mayHaveDied(child)) && (id === '' || id === (child.id ?? id)),
        () => `Step ${parent.number} is told of its child ${child.number}: ${id} ${error ?? result}.`,
      );
    }
  }

  /** At the end. */
  #checkRan(step: Step): void {
    const simulation = this.#simulation;
    const { root } = step;
    const isExcused = (each: Step): boolean => each.mayBeGone || each.mayBeDead;
    const { origin } = root;
    // Of the runs that have returned, only the last can have counted.
    const hasCounted =
      origin && origin.step.runs.at(-1) === origin.run && origin.run.hasReturned && !isExcused(origin.step);
    // A job of its own can start straight from its lane, and then go with the power.
    const isStored =
      (this.#hasStarted(root) && (!!origin || root.children.length > 0)) ||
      origin?.run.followUps.some((next) => this.#hasStarted(next)) ||
      hasCounted ||
      (root.acceptedAtMs < Infinity && root.acceptedAtMs > (simulation.powerCutsAtMs.at(-1) ?? 0));
    simulation.check(
      !isStored || step.mayBeGone || step.runs.some((run) => run.hasReturned),
      () => `Step ${step.number} was stored, and has never completed.`,
    );
  }
}
