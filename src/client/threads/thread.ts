/** The program of a handler's thread. It runs one job at a time, and never opens the store. */
import { AsyncLocalStorage } from 'node:async_hooks';
import {
  MessageChannel,
  type MessagePort,
  parentPort,
  receiveMessageOnPort,
  threadId,
  workerData,
} from 'node:worker_threads';
import { queueMicrotask, setTimeout } from '../../base/clock.js';
import { SpillwayError } from '../../base/errors.js';
import { toFailure } from '../../base/failure.js';
import { deferred } from '../../base/waiting.js';
import { pack, packThrown, unpack } from './crossing.js';
import { markHandlerThread } from './inside.js';
import { type Handler, loadHandler } from './load-handler.js';
import type { Answer, FromThread, JobMethod, Outcome, SentJob, Tagged, Task, ToThread } from './messages.js';

/** After an earlier job's fault, the running one has this long to finish. It may be waiting for the callback that threw. */
const FINISH_AFTER_STRAY_MS = 30_000;

class Run {
  readonly id: number;
  readonly ended = deferred();
  hasStarted = false;
  outcome: Outcome | undefined;
  #controller: AbortController | undefined;

  constructor(id: number) {
    this.id = id;
  }

  get controller(): AbortController {
    this.#controller ??= new AbortController();
    return this.#controller;
  }

  /** The first outcome counts. */
  end(outcome: Outcome): void {
    this.outcome ??= outcome;
    this.ended.resolve();
  }

  fail(error: unknown): void {
    this.end(
      this.hasStarted
        ? { kind: 'threw', packed: packThrown(error) }
        : { kind: 'unloadable', failure: toFailure(error) },
    );
  }
}

/** The methods are getters, so that they still work when a handler destructures its job. */
class ThreadJob {
  readonly #run: Run;

  constructor(run: Run, sent: SentJob) {
    Object.assign(this, sent, { data: unpack(sent.data) });
    this.#run = run;
  }

  get signal(): AbortSignal {
    return this.#run.controller.signal;
  }

  get postpone(): (...args: unknown[]) => unknown {
    return (...args) => !this.#run.outcome && ask(this.#run, 'postpone', args);
  }

  get push(): (...args: unknown[]) => unknown {
    return (...args) => ask(this.#run, 'push', args);
  }

  get progress(): (...args: unknown[]) => void {
    return (...args) => void (this.#run.outcome || ask(this.#run, 'progress', args));
  }

  get children(): () => Promise<unknown> {
    return async () => ask(this.#run, 'children', []);
  }
}

/** The run that set off the code which is running now, so that a job is not blamed for what an earlier one left behind. */
const origin = new AsyncLocalStorage<Run>();
const { port1: port, port2: consumersPort } = new MessageChannel();
const bell = new Int32Array(new SharedArrayBuffer(4));
const started = new Int32Array(new SharedArrayBuffer(4));
let handler: Handler | undefined;
let latest: Run;
/** The thread ends with its latest run. */
let isSpent = false;

export default async function serve(task: Task): Promise<Outcome> {
  const run = new Run(task.runId);
  latest = run;
  perform(run, task).catch((error) => run.fail(error));
  await run.ended.promise;
  // What a thread prints passes through the main one, and would be lost if the thread were ended now.
  for (const stream of [process.stdout, process.stderr])
    if (stream.writableLength > 0) await new Promise((resolve) => stream.write('', resolve));
  if (isSpent || !run.hasStarted) process.exit();
  return run.outcome as Outcome;
}

async function perform(run: Run, { job, isTimed }: Task): Promise<void> {
  const line = handler ? undefined : { port: consumersPort, bell, started };
  handler ??= await load();
  if (run.outcome) return;
  run.hasStarted = true;
  Atomics.store(started, 0, run.id);
  if (line || isTimed) post({ kind: 'started', threadId, runId: run.id, line }, line && [line.port]);
  const value = job && (await origin.run(run, async (call) => call(new ThreadJob(run, job)), handler));
  try {
    run.end({ kind: 'returned', packed: pack(value) });
  } catch (error) {
    run.end({ kind: 'unreadable', failure: toFailure(error) });
  }
}

function load(): Promise<Handler> {
  markHandlerThread();
  port.on('message', abort);
  process.on('uncaughtException', faulted).on('exit', exiting);
  return loadHandler(workerData.spillwayModule);
}

/** Calls the real job's method, and blocks until it has answered. So a handler that spins can call too, and floods nothing. */
function ask(run: Run, method: JobMethod, args: unknown[]): unknown {
  if (run.outcome) throw new SpillwayError('ERR_JOB_GONE', `${method}: the job's run has ended.`);
  const packed = pack(args);
  Atomics.store(bell, 0, 0);
  post({ kind: 'call', threadId, runId: run.id, method, packed });
  while (Atomics.load(bell, 0) === 0) Atomics.wait(bell, 0, 0);
  const answer = takeAnswer();
  if (answer.kind === 'threw') throw unpack(answer.packed);
  return unpack(answer.packed);
}

function takeAnswer(): Answer {
  for (;;) {
    const { message } = receiveMessageOnPort(port) as { message: ToThread };
    if (message.kind !== 'abort') return message;
    queueMicrotask(() => abort(message));
  }
}

function abort({ runId, packed }: ToThread & { kind: 'abort' }): void {
  if (runId !== latest.id || latest.outcome) return;
  isSpent = true;
  origin.run(latest, () => latest.controller.abort(unpack(packed)));
}

/** Code that no job has set off, such as the module's own timers, counts as the running job's. */
function isRunningJobsCode(): boolean {
  return !latest.outcome && (origin.getStore() ?? latest) === latest;
}

function faulted(error: unknown): void {
  isSpent = true;
  if (isRunningJobsCode()) {
    latest.fail(error);
    return;
  }
  post({ kind: 'stray', threadId, runId: latest.id, failure: toFailure(error) });
  if (latest.outcome) process.exit();
  setTimeout(() => {
    latest.end({ kind: 'spared' });
  }, FINISH_AFTER_STRAY_MS);
}

function exiting(exitCode: number): void {
  const error = new SpillwayError('ERR_THREAD_ENDED', `The handler's thread called process.exit(${exitCode}).`);
  if (isRunningJobsCode()) latest.fail(error);
  else if (!isSpent && latest.hasStarted)
    post({ kind: 'stray', threadId, runId: latest.id, failure: toFailure(error) });
  post({ kind: 'exiting', threadId, runId: latest.id, outcome: latest.outcome ?? { kind: 'spared' } });
}

function post(message: FromThread, transferred?: MessagePort[]): void {
  parentPort?.postMessage({ spillway: message } satisfies Tagged, transferred);
}
