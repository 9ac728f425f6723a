/** Queues of jobs, with consumers of all three forms whose handlers do all that a handler can. */
import type { Consumer, HeldJob, Job } from 'spillway';
import { type App, codeOf } from '../app.js';
import { Book, type Value } from '../book.js';
import type { Load, Simulation } from '../simulation.js';
import { KEEP_RESULTS_MS } from './pushes.js';
import { checkStart, type Outcome, type Reader, Run } from './runs.js';

const ABORTS: Record<string, Outcome> = {
  ERR_JOB_TIMEOUT: 'timed out',
  ERR_JOB_CANCELLED: 'cancelled',
  ERR_CLOSED: 'closed',
};
/** Each can cost ten seconds of polling. */
const HANGS_MAX = 2;
const never = new Promise<void>(() => {});

export function consumers(simulation: Simulation): Load {
  const { random } = simulation;
  const count = simulation.has('forwarding', 0.4) ? random.pick([0, 0, 1]) : random.pick([1, 1, 2]);
  const queues = Array.from({ length: count }, (_, index) => new JobQueue(simulation, `jobs${index}`));
  return {
    opened(app) {
      for (const queue of queues) if (app.index === 0 || queue.isShared) queue.consume(app);
    },
    actions: queues.map((queue) => (app) => queue.interrupt(app)),
    async release() {
      for (const queue of queues) queue.release();
    },
  };
}

class JobQueue {
  readonly isShared: boolean;
  readonly #simulation: Simulation;
  readonly #book: Book;
  readonly #options: Reader['options'];
  readonly #backoffMs: Reader['backoffMs'];
  readonly #readers: (Reader & { consumer?: Consumer })[] = [];
  /** Handlers that nothing else will end. */
  readonly #hung: { runs: Run[]; resolve(): void }[] = [];
  /** Every handler returns this one object, as a careless one might. */
  readonly #returned = new Map<App, { number: number }>();
  #hangCount = 0;

  constructor(simulation: Simulation, name: string) {
    const { random } = simulation;
    this.#simulation = simulation;
    this.#book = new Book(simulation, name);
    this.isShared = random.chance(0.5);
    const delayMs = random.pick([0, 20, 300]);
    const type = random.pick(['fixed', 'exponential'] as const);
    const jitter = random.pick([0, 0, 0.5]);
    this.#backoffMs = (attempt) => delayMs * (type === 'fixed' ? 1 : 2 ** (attempt - 1)) * (1 - jitter);
    this.#options = {
      attempts: random.integer(1, 4),
      backoff: random.chance(0.2) ? this.#backoffMs : { type, delayMs, jitter },
    };
    if (simulation.uses('timeouts', 0.8, 0.4)) this.#options.timeoutMs = random.pick([150, 600]);
    if (simulation.uses('maxConcurrency', 0.8, 0.2)) this.#options.maxConcurrency = random.integer(1, 3);
    if (simulation.uses('maxPerSecond', 0.8, 0.15)) this.#options.maxPerSecond = random.pick([40, 100]);
    this.#book.keepsResults = simulation.uses("a consumer's keepResultsMs", 0.8, 0.3);
    if (this.#book.keepsResults) this.#options.keepResultsMs = KEEP_RESULTS_MS;
  }

  consume(app: App): void {
    const simulation = this.#simulation;
    const { random } = simulation;
    const queue = app.queue(this.#book);
    const isPull = simulation.uses('pull', 0.7, 0.25);
    const isBatch = !isPull && simulation.uses('consumeBatch', 0.7, 0.25);
    const options = { ...this.#options, ...(!isPull && { concurrency: random.pick([1, 1, 2, 5]) }) };
    if (isBatch) Object.assign(options, { batchSize: random.integer(2, 5), lingerMs: random.pick([0, 30]) });
    const reader: Reader & { consumer?: Consumer } = {
      ...{ app, book: this.#book, options, isPull, backoffMs: this.#backoffMs, peers: this.#readers, calls: [] },
      ...{
        asksSinceMs: simulation.now(),
        isPaused: false,
        isClosing: false,
        abortsAtMs: Infinity,
        closedAtMs: Infinity,
      },
    };
    this.#readers.push(reader);
    app.log(`${isPull ? 'pulls' : 'consumes'} ${this.#book.name} ${JSON.stringify(options)}`);
    if (isBatch) reader.consumer = queue.consumeBatch((jobs) => this.#handleHeld(reader, jobs), options);
    else if (!isPull) reader.consumer = queue.consume((job) => this.#handle(reader, job), options);
    else {
      const stream = queue.pull(options);
      reader.consumer = stream;
      app.run(async () => {
        for await (const job of stream) {
          const handling = app.run(() => this.#handleHeld(reader, [job]));
          if (random.chance(0.7)) await Promise.race([handling, app.sleep(300)]);
        }
      });
    }
  }

  /** Pauses one of the app's consumers for a while, or replaces it. */
  async interrupt(app: App): Promise<void> {
    const simulation = this.#simulation;
    const reader = this.#readers.find((each) => each.app === app && !each.isClosing && !each.isPaused);
    const consumer = reader?.consumer;
    if (!consumer) return;
    if (simulation.uses('pausing a consumer', 0.3, 0.3)) {
      app.log(`pauses its consumer of ${this.#book.name}`);
      reader.isPaused = true;
      consumer.pause();
      await app.sleep(simulation.random.scale(1, 500));
      reader.isPaused = false;
      reader.asksSinceMs = simulation.now();
      consumer.resume();
    } else if (simulation.uses('closing a consumer', 0.3, 0.3)) {
      const timeoutMs = simulation.random.pick([0, 50, 1000]);
      reader.isClosing = true;
      reader.abortsAtMs = simulation.now() + timeoutMs;
      await app.ask(`close consumer of ${this.#book.name}`, () => consumer.close({ timeoutMs }));
      reader.closedAtMs = simulation.now();
      const open = this.#book.messages.find(({ runs }) => runs.some((run) => run.reader === reader && run.isOpen));
      simulation.check(!open, () => `A consumer has closed, and ${open} has neither ended nor been aborted.`);
      if (app.isOpen) this.consume(app);
    }
  }

  release(): void {
    for (const { runs, resolve } of this.#hung) {
      const run = runs.find(({ abortedAtMs }) => abortedAtMs === Infinity);
      run?.reader.app.process.post(this.#simulation.now(), resolve);
    }
  }

  #start(reader: Reader, jobs: Job<Value>[]): Run[] {
    const simulation = this.#simulation;
    const { app, options, calls } = reader;
    app.checkAlive();
    const runs = jobs.map((job) => {
      const message = this.#book.recognize(job);
      const run = new Run(message, reader, job.attempt);
      app.log(`${message} starts attempt ${job.attempt}`);
      checkStart(run);
      message.runs.push(run);
      job.signal.addEventListener('abort', () => this.#aborted(run, codeOf(job.signal.reason)));
      return run;
    });
    const busyCount = calls.filter((call) =>
      call.every((run) => !run.hasHandlerEnded && simulation.now() < run.graceEndsAtMs),
    ).length;
    simulation.check(
      busyCount < (options.concurrency ?? Infinity),
      () => `${runs[0].message} starts with all ${busyCount} slots in use.`,
    );
    simulation.check(jobs.length <= (options.batchSize ?? 1), () => `A batch has ${jobs.length} jobs.`);
    calls.push(runs);
    return runs;
  }

  #aborted(run: Run, code: string): void {
    const { message, reader } = run;
    const simulation = this.#simulation;
    if (reader.app.process.isDead) return;
    run.abortedAtMs = simulation.now();
    const isExplained = {
      ERR_JOB_TIMEOUT:
        run.abortedAtMs - run.startedAtMs > (reader.options.timeoutMs ?? Infinity) - 50 ||
        simulation.heldApps.since(run.startedAtMs - 50),
      ERR_JOB_CANCELLED: message.cancelAskedAtMs < Infinity,
      ERR_CLOSED: run.abortedAtMs >= Math.min(reader.abortsAtMs, reader.app.abortsAtMs),
    }[code];
    simulation.check(isExplained, () => `${message} is aborted with ${code} for no reason.`);
    run.end(ABORTS[code]);
  }

  /** What a handler does before it decides. A quick one returns nothing to wait for. */
  #work(runs: Run[]): Promise<void> | undefined {
    const [run] = runs;
    const simulation = this.#simulation;
    const { random, machine } = simulation;
    const { app, options } = run.reader;
    if (!simulation.isFaulty) return undefined;
    if (run.message.value.number % 16 === 5 && simulation.uses('a job that kills its process', 1, 0.06)) {
      machine.kill(app.process);
      app.checkAlive();
    }
    if (this.#mayHang('hung handlers', 0.08)) {
      app.log(`${run.message} hangs`);
      return options.timeoutMs ? never : new Promise((resolve) => this.#hung.push({ runs, resolve }));
    }
    if (simulation.uses('blocking handlers', 0.05, 0.15)) {
      return app.sleep(0).then(() => app.block('a handler blocks', random.scale(20, 800)));
    }
    if (simulation.uses('slow handlers', 0.1, options.timeoutMs ? 0.8 : 0.4)) return app.sleep(random.scale(50, 1000));
    return simulation.uses('async handlers', 0.7, 0.7) ? app.sleep(random.scale(0.1, 30)) : undefined;
  }

  #mayHang(feature: string, share: number): boolean {
    const hangs =
      this.#simulation.isFaulty && this.#hangCount < HANGS_MAX && this.#simulation.uses(feature, share, 0.3);
    this.#hangCount += Number(hangs);
    return hangs;
  }

  #decide(): 'done' | 'failed' | 'buried' | 'postponed' {
    const simulation = this.#simulation;
    if (simulation.uses('failing handlers', 0.25, 0.6)) return 'failed';
    if (simulation.uses('unrecoverable errors', 0.05, 0.3)) return 'buried';
    return simulation.uses('postpone', 0.15, 0.3) ? 'postponed' : 'done';
  }

  #done(run: Run): object {
    const { reader, message } = run;
    const { app } = reader;
    run.end('done');
    const isWanted =
      this.#book.keepsResults || [message, ...message.twins].some(({ options }) => options.keepResultsMs);
    // By its next task, the product has seen the handler return.
    if (!isWanted && run.outcome === 'done')
      app.process.post(this.#simulation.now(), () => Object.assign(run, { isOnBoard: true }));
    const isShared = reader.options.concurrency === 1 && !reader.options.batchSize && run.outcome === 'done';
    const value = (isShared && this.#returned.get(app)) || { number: 0 };
    if (isShared) this.#returned.set(app, value);
    return Object.assign(value, { number: message.value.number });
  }

  #handle(reader: Reader, job: Job<Value>): unknown {
    const [run] = this.#start(reader, [job]);
    const finish = (): unknown => {
      const outcome = this.#decide();
      const hangs =
        outcome === 'postponed' && reader.options.timeoutMs && this.#mayHang('a handler hangs after postpone', 0.6);
      if (!hangs) run.handlerEndedAtMs = this.#simulation.now();
      if (outcome === 'done') return this.#done(run);
      if (outcome === 'postponed') {
        this.#postpone(run, job);
        return hangs ? never : undefined;
      }
      run.end(outcome, reader.backoffMs(run.attempt));
      throw outcome === 'failed' ? new Error('The job failed.') : new reader.app.library.UnrecoverableError();
    };
    return this.#work([run])?.then(finish) ?? finish();
  }

  #postpone(run: Run, job: Job<Value>): void {
    const delayMs = this.#simulation.random.pick([0, 10, 300]);
    run.end('postponed', delayMs);
    job.postpone(delayMs);
  }

  /** Ends each job by a call. */
  async #handleHeld(reader: Reader, jobs: HeldJob<Value>[]): Promise<void> {
    const runs = this.#start(reader, jobs);
    await this.#work(runs);
    for (const [index, run] of runs.entries()) {
      reader.app.checkAlive();
      const job = jobs[index];
      const outcome = this.#decide();
      if (outcome === 'done') job.ack(this.#done(run));
      else if (outcome === 'postponed') this.#postpone(run, job);
      else {
        run.end(outcome, reader.backoffMs(run.attempt));
        if (outcome === 'failed') job.retry();
        else job.bury();
      }
    }
    if (this.#simulation.uses('work after the outcome', 0.2, 0.3))
      await reader.app.sleep(this.#simulation.random.scale(1, 300));
    for (const run of runs) run.handlerEndedAtMs = this.#simulation.now();
  }
}
