/** `npm run simulate`. docs/testing.md has its flags. */
import { fork } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { loadProduct, type Product } from './machine/product.js';
import { PLANTED } from './planted.js';
import { isHandoffSeed, Simulation } from './simulation.js';

type Tally = { count: number; failedCount: number };

/** A process grows by about a quarter of a MB with each seed, so a long run takes several. */
const SEEDS_PER_PROCESS = 1000;

const text = { type: 'string' } as const;
const flag = { type: 'boolean' } as const;
const { values: flags } = parseArgs({
  options: {
    seeds: text,
    from: text,
    seconds: text,
    dist: text,
    plant: text,
    planted: flag,
    trace: flag,
    digests: flag,
    reached: flag,
    all: flag,
    handoff: flag,
  },
});

function numberOf(name: 'seeds' | 'from' | 'seconds', fallback: number): number {
  const number = Number(flags[name] ?? fallback);
  if (number >= 0 && (Number.isInteger(number) || number === Infinity)) return number;
  throw new Error(`--${name} takes a whole number.`);
}

const dist = resolve(flags.dist ?? fileURLToPath(new URL('../../../../dist', import.meta.url)));
const firstSeed = numberOf('from', 1);
const seedCount = numberOf('seeds', flags.seconds ? Infinity : flags.planted ? 3000 : 1000);
const limitMs = numberOf('seconds', Infinity) * 1000;
const reachedCounts = new Map<string, number>();
let running: Simulation | undefined;
/** Of the last error that may be a bug. */
let lastStack = '';

process.stdout.on('error', () => process.exit(1));
process.on('unhandledRejection', (error) => running?.machine.uncaught(error));

// Node throws again from a tick what an abort listener has thrown, and does not survive that under `runMicrotasks`.
const { nextTick } = process;
process.nextTick = (run: (...values: unknown[]) => void, ...values: unknown[]) =>
  nextTick(() => {
    try {
      run(...values);
    } catch (error) {
      if (!running) throw error;
      running.machine.uncaught(error);
    }
  });

/** Returns how it failed, if it did. */
function simulate(seed: number, product: Product): string | undefined {
  const digest = createHash('sha1');
  const simulation: Simulation = new Simulation(seed, product, (line) => {
    if (!flags.trace && !flags.digests) return;
    const portable = line.replaceAll(simulation.computer.disk.root, '');
    if (flags.trace) console.log(portable);
    digest.update(portable);
  });
  const { prepareStackTrace, stackTraceLimit } = Error;
  // Stacks are stored with failures, and would make a seed's sizes depend on where the code is.
  Error.stackTraceLimit = flags.trace ? 12 : 0;
  Error.prepareStackTrace = (error, sites) => {
    if (!('code' in error)) lastStack = [error, ...sites].join('\n    at ');
    return String(error);
  };
  running = simulation;
  try {
    simulation.run();
  } finally {
    running = undefined;
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
  const { reached, failure, taskCount, nowMs } = simulation.machine;
  for (const what of reached) reachedCounts.set(what, (reachedCounts.get(what) ?? 0) + 1);
  if (flags.digests) console.log(`seed ${seed}: ${digest.digest('hex')}, ${taskCount} tasks, ${nowMs} ms`);
  if (flags.trace && failure?.includes('Error')) console.log(`The last error without a code: ${lastStack}`);
  return failure;
}

/** Microtasks can be run by hand only from a macrotask. LMDB's own timers get their turn between seeds. */
function simulateSoon(seed: number, product: Product): Promise<string | undefined> {
  return new Promise((done) => setImmediate(() => done(simulate(seed, product))));
}

/** Runs the seeds, up to the first that fails unless `--all` is given. Returns how many. */
async function search(plant: string | undefined, report: (seed: number, failure: string) => void): Promise<number> {
  if (plant !== undefined && !Object.hasOwn(PLANTED, plant)) throw new Error(`No planted bug is called ${plant}.`);
  const product = await loadProduct(dist, plant === undefined ? undefined : PLANTED[plant]);
  const untilMs = performance.now() + limitMs;
  let count = 0;
  while (count < seedCount && performance.now() < untilMs) {
    const seed = firstSeed + count++;
    if (flags.handoff && !isHandoffSeed(seed)) continue;
    const failure = await simulateSoon(seed, product);
    if (failure === undefined) continue;
    report(seed, failure);
    if (!flags.all) break;
  }
  return count;
}

async function searchHere(): Promise<Tally> {
  let failedCount = 0;
  const count = await search(flags.plant, (seed, failure) => {
    const same = `${flags.dist ? ` --dist ${flags.dist}` : ''}${flags.plant ? ` --plant "${flags.plant}"` : ''}`;
    console.log(`Seed ${seed} failed: ${failure}\n  npm run simulate -- --from ${seed} --seeds 1 --trace${same}`);
    failedCount++;
  });
  return { count, failedCount };
}

async function searchInChildren(): Promise<Tally> {
  const total = { count: 0, failedCount: 0 };
  const untilMs = performance.now() + limitMs;
  while (total.count < seedCount && performance.now() < untilMs && (flags.all || total.failedCount === 0)) {
    const from = firstSeed + total.count;
    const seeds = Math.min(SEEDS_PER_PROCESS, seedCount - total.count);
    const seconds = Math.ceil((untilMs - performance.now()) / 1000);
    // The last of a flag counts.
    const own = [`--from=${from}`, `--seeds=${seeds}`, `--seconds=${seconds}`];
    const child = fork(fileURLToPath(import.meta.url), [...process.argv.slice(2), ...own]);
    let tally: (Tally & { reached: [string, number][] }) | undefined;
    child.on('message', (message: typeof tally) => {
      tally = message;
    });
    const [code, signal] = await once(child, 'close');
    if (!tally) throw new Error(`The process for ${seeds} seeds from ${from} ended early (${signal ?? code}).`);
    total.count += tally.count;
    total.failedCount += tally.failedCount;
    for (const [what, count] of tally.reached) reachedCounts.set(what, (reachedCounts.get(what) ?? 0) + count);
  }
  return total;
}

if (flags.planted) {
  const sound = await loadProduct(dist);
  for (const name of Object.keys(PLANTED)) {
    let found: { seed: number; failure: string } | undefined;
    await search(name, (seed, failure) => {
      found ??= { seed, failure };
    }).catch((error) => console.log(error.message));
    const isByPlant = found && (await simulateSoon(found.seed, sound)) === undefined;
    const finding =
      found && `seed ${found.seed}${isByPlant ? '' : ' FAILS WITHOUT IT TOO'}: ${found.failure.slice(0, 200)}`;
    console.log(`${name}\n  ${finding ?? 'NOT FOUND'}`);
    if (!isByPlant) process.exitCode = 1;
  }
} else if (process.send) {
  process.send({ ...(await searchHere()), reached: [...reachedCounts] }, () => process.disconnect());
} else {
  const startMs = performance.now();
  const { count, failedCount } = await (seedCount > SEEDS_PER_PROCESS ? searchInChildren() : searchHere());
  if (flags.reached) for (const [what, seeds] of [...reachedCounts].sort()) console.log(`reached ${what}: ${seeds}`);
  const seconds = ((performance.now() - startMs) / 1000).toFixed(1);
  console.log(`${count} seeds from ${firstSeed} in ${seconds} s: ${failedCount} failed.`);
  if (failedCount > 0) process.exitCode = 1;
}
