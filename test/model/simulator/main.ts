/** `npm run simulate`. docs/testing.md has its flags. */
import { createHash } from 'node:crypto';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { loadProduct, type Product } from './machine/product.js';
import { PLANTED } from './planted.js';
import { Simulation } from './simulation.js';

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
    const failure = await simulateSoon(seed, product);
    if (failure === undefined) continue;
    report(seed, failure);
    if (!flags.all) break;
  }
  return count;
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
} else {
  const startMs = performance.now();
  let failedCount = 0;
  const count = await search(flags.plant, (seed, failure) => {
    const same = `${flags.dist ? ` --dist ${flags.dist}` : ''}${flags.plant ? ` --plant '${flags.plant}'` : ''}`;
    console.log(`Seed ${seed} failed: ${failure}\n  npm run simulate -- --from ${seed} --seeds 1 --trace${same}`);
    failedCount++;
    process.exitCode = 1;
  });
  if (flags.reached) for (const [what, seeds] of [...reachedCounts].sort()) console.log(`reached ${what}: ${seeds}`);
  const seconds = ((performance.now() - startMs) / 1000).toFixed(1);
  console.log(
    `${count} seeds from ${firstSeed} in ${seconds} s and ${Math.round(process.memoryUsage.rss() / 2 ** 20)} MiB: ${failedCount} failed.`,
  );
}
