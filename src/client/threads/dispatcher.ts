/** Gives each run a thread of the pool to itself, and stays in touch with that thread until the run has an outcome. */
import { EventEmitter } from 'node:events';
import { availableParallelism } from 'node:os';
import type { Piscina } from 'piscina';
import { clearTimeout, queueMicrotask, setTimeout } from '../../base/clock.js';
import { messageOf, SpillwayError } from '../../base/errors.js';
import { type Failure, toFailure } from '../../base/failure.js';
import { deferred, settledWithin } from '../../base/waiting.js';
import { type Packed, pack } from './crossing.js';
import type { Answer, FromThread, JobMethod, Line, Outcome, SentJob, Tagged, Task, ToThread } from './messages.js';
import { newPool } from './pool.js';

/** From a run's abort to the end of its thread, for the signal's listeners, which may have a child process to kill. */
const ABORT_GRACE_MS = 100;
const START_LIMIT_MS = 60_000;
/** A thread that is inside a native call cannot be ended until that returns. */
const CLOSE_WAIT_MS = 1000;

export interface RunHooks {
  /** For a run with a timeout: the module is loaded, and the handler is being called. */
  started: (() => void) | undefined;
  /** Must not reject. */
  answer(method: JobMethod, args: Packed): Promise<Answer>;
}

type Thread = Line & { readonly exited: Promise<unknown> };

export class ThreadRun {
  readonly task: Task;
  readonly hooks: RunHooks | undefined;
  readonly ended = deferred<Outcome>();
  /** At its 'abort' the pool ends the thread. It costs a fraction of an AbortSignal. */
  readonly killer = new EventEmitter();
  /** See `#threadOf`. */
  thread: Thread | undefined;
  /** Set if the run ends in another way than by the pool's result. */
  outcome: Outcome | undefined;
  killTimer: NodeJS.Timeout | undefined;

  constructor(task: Task, hooks: RunHooks | undefined) {
    this.task = task;
    this.hooks = hooks;
  }
}

export class Dispatcher {
  readonly #pool: Piscina;
  readonly #onStray: (failure: Failure) => void;
  /** More would only take the processor from the jobs that are running. */
  readonly #startingMax = availableParallelism();
  /** The runs that the pool has not been given yet, oldest first. */
  readonly #waiting = new Set<ThreadRun>();
  readonly #submitted = new Map<number, ThreadRun>();
  /** Those that have loaded the module, by thread id. */
  readonly #threads = new Map<number, Thread>();
  #lastRunId = 0;
  #exitCount = 0;

  constructor(moduleUrl: string, maxThreads: number, onStray: (failure: Failure) => void) {
    this.#onStray = onStray;
    this.#pool = newPool(moduleUrl, maxThreads);
    this.#pool.on('message', (message: Tagged | undefined) => message?.spillway && this.#receive(message.spillway));
    // Right after this event, the pool gives the new thread to the run that it was started for.
    this.#pool.on('workerCreate', () => queueMicrotask(() => this.#admit()));
    // A thread has failed while it had no run, so a run that waits for it would wait in vain.
    this.#pool.on('error', (error) => {
      for (const run of [...this.#submitted.values()]) if (!this.#threadOf(run)) this.#kill(run, unloadable(error));
    });
  }

  start(job: SentJob | undefined, hooks?: RunHooks): ThreadRun {
    this.#lastRunId = (this.#lastRunId + 1) | 0;
    const run = new ThreadRun({ runId: this.#lastRunId, job, isTimed: hooks?.started !== undefined }, hooks);
    this.#waiting.add(run);
    this.#admit();
    return run;
  }

  /** Aborts the run's signal and ends its thread. The run ends once the thread is gone. */
  stop(run: ThreadRun, reason: unknown): void {
    const { task } = run;
    const thread = this.#threadOf(run);
    const outcome: Outcome = { kind: 'threw', packed: pack(reason) };
    if (!thread) this.#kill(run, outcome);
    else if (this.#submitted.has(task.runId)) {
      thread.port.postMessage({ kind: 'abort', runId: task.runId, packed: outcome.packed } satisfies ToThread);
      run.killTimer ??= setTimeout(() => this.#kill(run, outcome), ABORT_GRACE_MS);
    }
  }

  /** Ends the runs that are still waiting for a thread. */
  spareWaiting(): void {
    for (const run of this.#waiting) this.#kill(run, { kind: 'spared' });
  }

  async close(): Promise<void> {
    // Or the pool would replace each thread that ends, even after it was destroyed.
    this.#pool.options.minThreads = 0;
    this.spareWaiting();
    const runs = [...this.#submitted.values()];
    for (const run of runs) this.stop(run, new SpillwayError('ERR_CLOSED', 'The consumer has closed.'));
    await settledWithin(Promise.all(runs.map(({ ended }) => ended.promise)), CLOSE_WAIT_MS);
    await settledWithin(this.#pool.destroy(), CLOSE_WAIT_MS);
  }

  #admit(): void {
    const pool = this.#pool;
    for (const run of this.#waiting) {
      if (pool.idleThreads === 0 && pool.threads.length - this.#threads.size >= this.#startingMax) return;
      this.#waiting.delete(run);
      void this.#submit(run);
    }
  }

  async #submit(run: ThreadRun): Promise<void> {
    this.#submitted.set(run.task.runId, run);
    const startTimer = setTimeout(() => {
      if (!this.#threadOf(run)) this.#kill(run, unloadable(`It did not start within ${START_LIMIT_MS / 1000} s`));
    }, START_LIMIT_MS);
    let outcome: Outcome | undefined;
    while (!outcome) {
      const exitCount = this.#exitCount;
      try {
        outcome = await this.#pool.run(run.task, { signal: run.killer });
      } catch (error) {
        await this.#threadOf(run)?.exited;
        // An idle thread may have exited just as it was given the run, which can then have another.
        outcome =
          run.outcome ?? (run.thread ? died(error) : exitCount === this.#exitCount ? unloadable(error) : undefined);
      }
    }
    clearTimeout(startTimer);
    clearTimeout(run.killTimer);
    this.#submitted.delete(run.task.runId);
    run.ended.resolve(outcome);
    this.#admit();
  }

  #kill(run: ThreadRun, outcome: Outcome): void {
    run.outcome ??= outcome;
    if (this.#waiting.delete(run)) run.ended.resolve(outcome);
    else run.killer.emit('abort');
  }

  /** The pool's results come by another port, so a run may have ended before its 'started' is read. */
  #receive(message: FromThread): void {
    const run = this.#submitted.get(message.runId);
    if (message.kind === 'started') {
      if (message.line) this.#addThread(message.threadId, message.line);
      if (run && !run.outcome) run.hooks?.started?.();
    } else if (message.kind === 'call') void this.#answer(run, message.method, message.packed);
    else if (message.kind === 'stray') this.#onStray(message.failure);
    else if (run) run.outcome ??= message.outcome;
  }

  #addThread(threadId: number, line: Line): void {
    const worker = this.#pool.threads.find((each) => each.threadId === threadId);
    if (!worker) return;
    const exited = deferred();
    const thread = { ...line, exited: exited.promise };
    this.#threads.set(threadId, thread);
    worker.once('exit', () => {
      const run = this.#submitted.get(Atomics.load(line.started, 0));
      if (run) run.thread = thread;
      this.#threads.delete(threadId);
      this.#exitCount++;
      exited.resolve();
    });
    this.#admit();
  }

  /** The thread in which the run's handler has started, if it has. */
  #threadOf(run: ThreadRun): Thread | undefined {
    run.thread ??= [...this.#threads.values()].find(({ started }) => Atomics.load(started, 0) === run.task.runId);
    return run.thread;
  }

  /** A run that has no thread any more has been killed, and nothing waits for the answer. */
  async #answer(run: ThreadRun | undefined, method: JobMethod, args: Packed): Promise<void> {
    const thread = run && this.#threadOf(run);
    if (!thread || !run.hooks) return;
    const { port, bell } = thread;
    port.postMessage(await run.hooks.answer(method, args));
    Atomics.store(bell, 0, 1);
    Atomics.notify(bell, 0);
  }
}

function unloadable(error: unknown): Outcome {
  return { kind: 'unloadable', failure: toFailure(error) };
}

function died(cause: unknown): Outcome {
  const error = new SpillwayError('ERR_THREAD_ENDED', `The handler's thread has ended: ${messageOf(cause)}`, { cause });
  return { kind: 'threw', packed: pack(error) };
}
