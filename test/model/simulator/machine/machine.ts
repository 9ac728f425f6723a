/**
 * Time and processes. One task runs at a time, in the order of simulated time, and its microtasks run before the next.
 *
 * Real processes run side by side. So at each of its steps (an atomic, a system call, a commit) a process may be held
 * while the tasks of others run further down the same stack, or be killed. A killed process is cut off from all that it
 * shares, and then its stack is unwound: its `finally` blocks still run, but can change nothing.
 */
import type { Random } from './random.js';

export type Step = 'read' | 'write' | 'call' | 'send' | 'before commit' | 'after commit';
export type Task = { atMs: number; readonly run: () => void; readonly isTimer: boolean };

/** Thrown at each step of a dead process. */
export const KILLED = new Error('This process is dead.');
export const START_WALL_MS = 1_700_000_000_000;

const PAUSES_PER_TASK_MAX = 3;
const TASKS_MAX = 400_000;
/** An engine polls while jobs are out. Its timer may be this late while nothing else happens, which saves most turns. */
const DOZE_MAX_MS = 200;
const POLL_MAX_MS = 8;

/** Runs all microtasks now, and reports unhandled rejections. It does nothing inside a microtask. */
const runMicrotasks = (process as unknown as { _tickCallback(): void })._tickCallback;

/** Reading `stack` lets a trace show the real one. Its text is the error's name and message alone. */
export function describe(error: unknown): string {
  return (error as Error)?.stack ?? String(error);
}

export class Process {
  readonly pid: number;
  readonly role: 'app' | 'engine' | 'check' | 'world';
  readonly name: string;
  /** The app that has started it, or has started its parent. An app is its own. */
  founder: Process = this;
  /** By time. */
  tasks: Task[] = [];
  taskCount = 0;
  isDead = false;
  isOnStack = false;
  /** See `Machine.block`. */
  isBlocked = false;
  stalledUntilMs = 0;
  /** How long it has stood still inside its tasks, in all. */
  heldMs = 0;
  /** Springs at the `count`th step of its kind from now. */
  trap: { step: Step; count: number; spring(): void } | undefined;
  /** Run at the moment of its death. */
  readonly onDeath: (() => void)[] = [];
  /** Run a little later and in any order, as the kernel closes what it had open. */
  readonly onGone: (() => void)[] = [];
  ending: { code: number | null; signal: string | null } | undefined;

  constructor(pid: number, role: Process['role']) {
    this.pid = pid;
    this.role = role;
    this.name = `${role} ${pid}`;
  }

  post(atMs: number, run: () => void, isTimer = false): Task {
    const task = { atMs, run, isTimer };
    if (!this.isDead) this.tasks.splice(this.tasks.findLastIndex((other) => other.atMs <= atMs) + 1, 0, task);
    return task;
  }

  cancel(task: Task | undefined): void {
    const index = this.tasks.indexOf(task as Task);
    if (index >= 0) this.tasks.splice(index, 1);
  }
}

export class Machine {
  readonly random: Random;
  /** Owns the tasks that belong to no process: faults, the broker, the kernel. They never call the product. */
  readonly world = new Process(0, 'world');
  processes: Process[] = [this.world];
  nowMs = 0;
  /** The wall clock less the steady one. */
  wallOffsetMs = START_WALL_MS;
  /** The mean number of steps between two pauses. */
  stepsPerPause = Infinity;
  failure: string | undefined;
  taskCount = 0;
  /** What has happened at least once. */
  readonly reached = new Set<string>();
  /** What the dead still have open. */
  readonly unclosed = new Set<() => void>();
  readonly #log: (line: string) => void;
  readonly #stack: Process[] = [];
  #nextPid = 1;
  #stepsToPause = 0;
  #pausesLeft = 0;
  #isInMicrotasks = false;
  #isUnwinding = false;
  #idlePollCount = 0;
  #dozing: { process: Process; task: Task; dueAtMs: number } | undefined;

  constructor(random: Random, log: (line: string) => void) {
    this.random = random;
    this.#log = log;
  }

  get wallMs(): number {
    return Math.floor(this.wallOffsetMs + this.nowMs);
  }

  /** The process whose code runs now. */
  get running(): Process {
    return this.#stack.at(-1) ?? this.world;
  }

  log(text: string): void {
    this.#log(`${this.nowMs.toFixed(3).padStart(11)}  ${text}`);
  }

  /** The first failure ends the simulation. */
  fail(text: string): void {
    if (this.failure === undefined) this.log(`FAILED: ${text}`);
    this.failure ??= text;
  }

  /** For an exception or a rejection that nobody has handled. Those of a process that was just killed mean nothing. */
  uncaught(error: unknown): void {
    if (!this.#isUnwinding && error !== KILLED) this.fail(`Nobody handled ${describe(error)}`);
  }

  after(delayMs: number, run: () => void): void {
    this.world.post(this.nowMs + delayMs, run);
  }

  sleep(delayMs: number, process: Process = this.world): Promise<void> {
    return new Promise((resolve) => process.post(this.nowMs + delayMs, resolve, true));
  }

  setTimer(process: Process, delayMs: number, run: () => void): Task {
    const dueAtMs = this.nowMs + delayMs;
    if (process.role !== 'engine' || delayMs > POLL_MAX_MS) return process.post(dueAtMs, run, true);
    const lateMs = Math.min(DOZE_MAX_MS, 4 ** this.#idlePollCount++ - 1);
    const task = process.post(dueAtMs + lateMs, run, true);
    this.#dozing = { process, task, dueAtMs };
    return task;
  }

  spawn(role: Process['role']): Process {
    const process = new Process(this.#nextPid++, role);
    this.processes.push(process);
    return process;
  }

  kill(process: Process, signal: string | null = 'SIGKILL', code: number | null = null): void {
    if (process.isDead) return;
    this.log(`${process.name} ends (${signal ?? code})`);
    process.isDead = true;
    process.ending = { code, signal };
    process.tasks = [];
    this.processes = this.processes.filter((other) => other !== process);
    for (const cutOff of process.onDeath) cutOff();
    for (const close of process.onGone) {
      const closeOffStack = (): void => {
        if (process.isOnStack) this.after(0.1, closeOffStack);
        else if (this.unclosed.delete(close)) close();
      };
      this.unclosed.add(close);
      this.after(this.random.scale(0.01, 2), closeOffStack);
    }
  }

  /** Comes before everything that a process does which another could see. */
  step(process: Process, step: Step): void {
    const { trap } = process;
    if (step === 'send' || step === 'after commit') this.#idlePollCount = 0;
    if (trap?.step === step && --trap.count === 0 && !process.isDead) {
      process.trap = undefined;
      trap.spring();
    }
    this.#stepsToPause -= step === 'read' || step === 'call' ? 1 : 8;
    if (this.#stepsToPause <= 0 && this.#pausesLeft > 0 && !process.isDead) {
      this.#pausesLeft--;
      this.#stepsToPause = 2 * this.stepsPerPause * (1 - this.random.next());
      if (this.stepsPerPause < Infinity) this.hold(process, this.random.scale(0.1, 10));
    }
    this.checkAlive(process);
  }

  checkAlive(process: Process): void {
    if (!process.isDead) return;
    this.#isUnwinding = true;
    throw KILLED;
  }

  /** Lets time pass, and others run, while `process` stands still in the midst of its code. */
  hold(process: Process, durationMs: number): void {
    const untilMs = this.nowMs + durationMs;
    process.heldMs += durationMs;
    if (this.#stack.at(-1) === process) {
      const before = this.taskCount;
      while (!process.isDead && this.#runNext(untilMs));
      if (this.taskCount > before) this.reached.add(`others run inside a task of the ${process.role}`);
    }
    if (!process.isDead) this.nowMs = Math.max(this.nowMs, untilMs);
  }

  /** The same for a process that has no microtasks waiting, so that other apps can run too. */
  block(process: Process, durationMs: number): void {
    process.isBlocked = true;
    this.hold(process, durationMs);
    process.isBlocked = false;
    this.checkAlive(process);
  }

  /** Call it from a macrotask. */
  run(isOver: () => boolean): void {
    runMicrotasks();
    while (!isOver() && this.#runNext(Infinity)) this.#isUnwinding = false;
  }

  /** After a failure too. */
  shutDown(): void {
    for (const process of this.processes) if (process !== this.world) this.kill(process);
    for (const close of this.unclosed) close();
  }

  #runNext(untilMs: number): boolean {
    if (this.failure !== undefined) return false;
    // All processes share one queue of microtasks. While it holds those of an app, only engines run, which need none.
    const mayDrain = !this.#isInMicrotasks && this.#stack.every(({ role, isBlocked }) => role !== 'app' || isBlocked);
    let next: Process | undefined;
    let atMs = untilMs;
    for (const process of this.processes) {
      if (process.isOnStack || process.tasks.length === 0 || !(mayDrain || process.role === 'engine')) continue;
      const readyAtMs = Math.max(process.tasks[0].atMs, process.stalledUntilMs);
      if (readyAtMs < atMs) [next, atMs] = [process, readyAtMs];
    }
    if (!next) return false;
    const { tasks, stalledUntilMs } = next;
    // After a stall, Node runs the timers that are due before it looks at its sockets.
    const overdue =
      tasks[0].atMs < stalledUntilMs ? tasks.findIndex((task) => task.isTimer && task.atMs < stalledUntilMs) : 0;
    const [task] = tasks.splice(Math.max(0, overdue), 1);
    this.nowMs = Math.max(this.nowMs, atMs) + this.random.next() * 0.05;
    if (++this.taskCount > TASKS_MAX) this.fail(`${next.name} is never at rest.`);
    next.taskCount++;
    if (next !== this.world) this.#wakeDozer(task);
    this.#runTask(next, task, mayDrain);
    return true;
  }

  #wakeDozer(running: Task): void {
    const dozing = this.#dozing;
    this.#dozing = undefined;
    if (!dozing || dozing.task === running || !dozing.process.tasks.includes(dozing.task)) return;
    const { process, task, dueAtMs } = dozing;
    task.atMs = Math.min(task.atMs, Math.max(dueAtMs, this.nowMs + this.random.next() * POLL_MAX_MS));
    process.tasks.sort((left, right) => left.atMs - right.atMs);
  }

  #runTask(process: Process, task: Task, mayDrain: boolean): void {
    if (this.#stack.length === 0) this.#pausesLeft = PAUSES_PER_TASK_MAX;
    this.#stack.push(process);
    process.isOnStack = true;
    try {
      task.run();
    } catch (error) {
      if (!process.isDead) this.fail(`${process.name} threw ${describe(error)}`);
    }
    if (mayDrain) {
      this.#isInMicrotasks = true;
      runMicrotasks();
      this.#isInMicrotasks = false;
    }
    process.isOnStack = false;
    this.#stack.pop();
  }
}
