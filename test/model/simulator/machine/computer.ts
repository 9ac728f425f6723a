/** Starts simulated processes. Each sees a Node whose clocks, chance, sockets, files and children are the machine's. */
import { EventEmitter } from 'node:events';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import * as zlib from 'node:zlib';
import { type Call, Disk } from './disk.js';
import type { Machine, Process, Step, Task } from './machine.js';
import { Network } from './network.js';
import type { Probes, Product, Programs } from './product.js';

const require = createRequire(import.meta.url);
/** These do the same for every process and every seed. The simulator must be taught any other that the product uses. */
const PLAIN_MODULES = new Set([
  'node:assert',
  'node:assert/strict',
  'node:path',
  'node:url',
  'node:util',
  'node:util/types',
  'node:events',
  'node:async_hooks',
  'node:buffer',
]);
/** Waiting for longer than asked saves thousands of rounds. */
const WAIT_MIN_MS = 2;

export interface Started {
  readonly process: Process;
  /** Its `process` object. */
  readonly emitter: EventEmitter;
  /** Evaluates the product for it. */
  load(): Programs;
  /** What would keep it alive, or has not been closed. */
  listOpen(): string[];
}

export class Computer {
  readonly machine: Machine;
  readonly disk: Disk;
  readonly network: Network;
  readonly probes: Probes = {};
  readonly #product: Product;

  constructor(machine: Machine, product: Product) {
    this.machine = machine;
    this.disk = new Disk(machine);
    this.network = new Network(machine);
    this.#product = product;
  }

  start(role: Process['role'], processFields: object = {}): Started {
    const { machine } = this;
    const { random } = machine;
    const process = machine.spawn(role);
    const startedAtMs = machine.nowMs - 20;
    const { timers, referenced } = timersOf(machine, process);
    const emitter = Object.assign(new EventEmitter(), this.#processFields(process), processFields);
    const globals = {
      ...timers,
      process: emitter,
      performance: {
        now: () => readClock(machine) - startedAtMs,
        get nodeTiming() {
          return { idleTime: machine.nowMs - startedAtMs - process.heldMs };
        },
      },
      Atomics: atomicsOf(machine, process),
      queueMicrotask: (run: () => void) => void Promise.resolve().then(() => process.isDead || run()),
    };
    const ownGlobal = { ...globals };
    let alarm: Task | undefined;
    const { descriptors, koffi, ...diskModules } = this.disk.modulesFor(process, {
      alarm(seconds: number) {
        machine.world.cancel(alarm);
        alarm = machine.world.post(machine.nowMs + seconds * 1000, () => machine.kill(process, 'SIGALRM'));
      },
      prctl: () => 0,
      waitpid: (pid: number) => Number(!machine.processes.some((other) => other.pid === pid)),
    });
    const requireOwn = Object.assign((name: string) => (name === 'koffi' ? koffi : require(name)), { resolve: String });
    const modules: Record<string, object> = {
      ...diskModules,
      'node:net': this.network.moduleFor(process),
      'node:timers': timers,
      'node:timers/promises': {
        setTimeout: (delayMs: number) => new Promise((resolve) => timers.setTimeout(resolve, delayMs)),
        setImmediate: () => new Promise((resolve) => timers.setImmediate(resolve)),
      },
      'node:zlib': zlibOf(machine, process),
      'node:perf_hooks': globals,
      'node:vm': { runInThisContext: () => ownGlobal, runInNewContext: () => () => machine.wallMs },
      'node:module': { createRequire: () => requireOwn },
      'node:worker_threads': { isMainThread: true, getEnvironmentData: () => undefined, setEnvironmentData() {} },
      'node:child_process': { spawn: (_: string, args: string[]) => this.#spawn(process, args) },
      'node:os': {
        constants: require('node:os').constants,
        hostname: () => 'simulated',
        tmpdir: () => join(this.disk.root, 'tmp'),
      },
      'node:crypto': {
        hash: require('node:crypto').hash,
        createHash: require('node:crypto').createHash,
        randomBytes: (sizeBytes: number) => random.fill(Buffer.alloc(sizeBytes)),
        getRandomValues: (view: ArrayBufferView) => random.fill(view),
        randomInt: (first: number, end?: number) =>
          end === undefined ? random.integer(0, first - 1) : random.integer(first, end - 1),
      },
    };
    const take = (module: string, name: string): unknown => {
      const whole = PLAIN_MODULES.has(module) ? require(module) : modules[module];
      return (
        (name === 'default' ? whole : whole?.[name]) ??
        (() => machine.fail(`The simulator has no ${name} of ${module}.`))
      );
    };
    return {
      process,
      emitter,
      load: () => {
        const copy = this.#product(role, {
          globals: { ...globals, globalThis: ownGlobal },
          now: () => machine.wallMs,
          random: random.next,
          probes: this.probes,
          reach: (what) => void machine.reached.add(what),
          take,
        });
        process.onGone.push(copy.release);
        return copy;
      },
      listOpen: () => [
        ...[...referenced].map(() => 'a timer'),
        ...[...descriptors].map(() => 'a file'),
        ...[...this.network.sockets].filter((socket) => socket.process === process).map(() => 'a socket'),
      ],
    };
  }

  #processFields(own: Process): object {
    const { machine } = this;
    return {
      pid: own.pid,
      platform: process.platform,
      arch: process.arch,
      execPath: process.execPath,
      env: {},
      // Under Plug'n'Play the engine loads its storage with `import`, which the bundler follows.
      versions: { ...process.versions, pnp: '3' },
      hrtime: { bigint: () => BigInt(Math.floor(readClock(machine) * 1e6)) },
      geteuid: () => 1000,
      getBuiltinModule: () => undefined,
      emitWarning: (text: string) => machine.log(`${own.name} warns: ${text}`),
      exit(code = 0) {
        machine.kill(own, null, code);
        machine.checkAlive(own);
      },
      kill(pid: number, signal: string | number) {
        const target = machine.processes.find((other) => other.pid === pid);
        if (target && signal === 'SIGCONT') target.stalledUntilMs = 0;
        return target !== undefined;
      },
    };
  }

  /** An engine, or the process that checks a data file for one. */
  #spawn(parent: Process, args: string[]): EventEmitter {
    const { machine } = this;
    machine.step(parent, 'call');
    const role = args[0].endsWith('main.js') ? 'engine' : 'check';
    const tellParent = (run: () => void): void => void parent.post(machine.nowMs, run);
    const { process, emitter, load } = this.start(role, {
      argv: ['node', ...args],
      ppid: parent.pid,
      connected: true,
      send(message: { failed?: { stack?: string } }, then: () => void) {
        if (process.isDead) return;
        if (message.failed) machine.log(`${process.name} fails: ${JSON.stringify(message.failed)}`);
        if (message.failed?.stack) machine.fail(`The engine met a bug: ${message.failed.stack}`);
        tellParent(() => child.emit('message', JSON.parse(JSON.stringify(message))));
        process.post(machine.nowMs, then);
      },
    });
    process.founder = parent.founder;
    const tellChild = (event: string, message?: unknown): void =>
      void process.post(Math.max(machine.nowMs, runsAtMs), () => emitter.emit(event, message));
    const child = Object.assign(new EventEmitter(), {
      ...{ pid: process.pid, connected: true, killed: false, exitCode: null, signalCode: null },
      unref() {},
      send: (message: unknown) => parent.isDead || tellChild('message', message),
      kill(signal: string) {
        if (parent.isDead || !child.connected) return;
        child.killed = true;
        machine.kill(process, signal);
      },
    });
    const runsAtMs = machine.nowMs + machine.random.scale(5, 60);
    machine.log(`${parent.name} starts ${process.name}`);
    machine.reached.add(`a new ${role} process`);
    process.post(runsAtMs, () => void load()[role]());
    parent.onDeath.push(() => (role === 'check' ? machine.kill(process) : tellChild('disconnect')));
    process.onDeath.push(() =>
      parent.post(machine.nowMs + 3, () => {
        const { code, signal } = process.ending as NonNullable<Process['ending']>;
        Object.assign(child, { connected: false, exitCode: code, signalCode: signal });
        for (const event of ['exit', 'close']) child.emit(event, code, signal);
      }),
    );
    return child;
  }
}

/** Each reading takes a moment, so that a loop that waits for the clock ends. */
function readClock(machine: Machine): number {
  machine.nowMs += 0.0005;
  return machine.nowMs;
}

function timersOf(machine: Machine, process: Process) {
  const referenced = new Set<object>();
  const start = (run: Call, delayMs: number, values: unknown[], repeats: boolean) => {
    let task: Task | undefined;
    let hasRef = true;
    const fire = (): void => {
      if (repeats) timer.refresh();
      else timer.close();
      run(...values);
    };
    const setRef = (isOn: boolean): object => {
      hasRef = isOn;
      if (hasRef && task) referenced.add(timer);
      else referenced.delete(timer);
      return timer;
    };
    const timer = {
      ref: () => setRef(true),
      unref: () => setRef(false),
      refresh(): object {
        process.cancel(task);
        task = delayMs === 0 ? process.post(machine.nowMs, fire) : machine.setTimer(process, delayMs, fire);
        return setRef(hasRef);
      },
      close(): void {
        process.cancel(task);
        task = undefined;
        referenced.delete(timer);
      },
    };
    return timer.refresh();
  };
  const asNode = (delayMs: number): number => (delayMs >= 1 && delayMs < 2 ** 31 ? Math.trunc(delayMs) : 1);
  const clear = (timer?: { close(): void }): void => timer?.close();
  const timers = {
    setTimeout: (run: Call, delayMs: number, ...values: unknown[]) => start(run, asNode(delayMs), values, false),
    setInterval: (run: Call, delayMs: number, ...values: unknown[]) => start(run, asNode(delayMs), values, true),
    setImmediate: (run: Call, ...values: unknown[]) => start(run, 0, values, false),
    ...{ clearTimeout: clear, clearInterval: clear, clearImmediate: clear },
  };
  return { timers, referenced };
}

/** Node's thread pool takes a while, and ends its work in any order. */
function zlibOf(machine: Machine, process: Process): object {
  const inBackground =
    (work: Call): Call =>
    (bytes, options, done) =>
      void process.post(machine.nowMs + machine.random.scale(0.01, 5), () => {
        let outcome: [error: unknown, result?: Buffer];
        try {
          outcome = [null, work(bytes, options)];
        } catch (error) {
          outcome = [error];
        }
        done(...outcome);
      });
  return {
    constants: zlib.constants,
    crc32: zlib.crc32,
    brotliCompress: inBackground(zlib.brotliCompressSync),
    brotliDecompress: inBackground(zlib.brotliDecompressSync),
  };
}

function atomicsOf(machine: Machine, process: Process): object {
  const stepFirst =
    (step: Step, operation: Call): Call =>
    (words, index, first, second) => {
      machine.step(process, step);
      return operation(words, index, first, second);
    };
  const writes = ['add', 'sub', 'and', 'or', 'xor', 'store', 'exchange', 'compareExchange'] as const;
  return {
    ...Object.fromEntries(writes.map((name) => [name, stepFirst('write', Atomics[name])])),
    load: stepFirst('read', Atomics.load),
    wait(_words: unknown, _index: number, _value: number, timeoutMs: number) {
      machine.reached.add('a push waits for room');
      machine.block(process, Math.max(timeoutMs, WAIT_MIN_MS));
      return 'timed-out';
    },
  };
}
