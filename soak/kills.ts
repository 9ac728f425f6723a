/** Kills processes, threads and the broker at random under load, then checks that every promise was kept. */

import { mkdirSync, mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import type { Redis } from 'ioredis';
import type { Overflow, Store, StoreStats } from 'spillway';
import { startProxy, type TcpProxy } from '../test/support/proxy.js';
import { type RedisServer, startRedis } from '../test/support/redis.js';
import { audit, auditBounds, type Evidence, type Findings, isClean } from './audit.js';
import { auditFeatures } from './features/all.js';
import { Fleet } from './fleet.js';
import { watchFolderSize } from './folder-size.js';
import { readJournals, type Task } from './journal.js';
import { FAILING, FLOOD, fillStore } from './noise.js';
import { type Random, seeded } from './random.js';
import { conclude, countOf } from './run.js';
import { isBatch, JOBS, MESSAGES, type Setting, Work } from './work.js';

const DRAIN_MAX_MS = 60_000;
const REPORT_EVERY = 50;
/** In every ten kills come one restart of Redis, one cut of its connections, and one spell of lost replies. */
const FAULT_ROUND = 10;
/** A longer row of kills can keep each new forwarder from sending, until the backlog passes its share of the store. */
const DELIVERY_EVERY = 5;
const DELIVERY_MAX_MS = 30_000;
const KEPT_ONE_IN_MIN = 40;
const OVERFLOWS: readonly Overflow[] = ['reject', 'drop-oldest'];

const { values: flags } = parseArgs({
  options: {
    kills: { type: 'string', default: '200' },
    seed: { type: 'string', default: String(Date.now()) },
    overflow: { type: 'string' },
    trickle: { type: 'boolean', default: false },
  },
});
const killCount = countOf('kills', flags.kills);
const overflow = (flags.overflow ?? OVERFLOWS[seeded(`${flags.seed} overflow`)(OVERFLOWS.length)]) as Overflow;
if (!OVERFLOWS.includes(overflow)) {
  console.error(`--overflow must be ${OVERFLOWS.join(' or ')}.`);
  process.exit(2);
}

async function nextDelivery(client: Redis): Promise<void> {
  // A server that is still loading its file answers with an error.
  const count = (): Promise<number | undefined> => client.llen(MESSAGES).catch(() => undefined);
  let before: number | undefined;
  for (const endMs = performance.now() + DELIVERY_MAX_MS; performance.now() < endMs; await sleep(5)) {
    const now = await count();
    before ??= now;
    if (now !== undefined && now !== before) return;
  }
  throw new Error('Forwarding did not resume.');
}

async function torment(fleet: Fleet, redis: RedisServer, proxy: TcpProxy, random: Random): Promise<void> {
  const startMs = performance.now();
  let restarting = Promise.resolve();
  const client = redis.client();
  const repair = (): Promise<void> => restarting.then(() => proxy.restore());
  const settle = (): Promise<void> => repair().then(() => fleet.settle());
  await fleet.ready();
  for (let kill = 1; kill <= killCount; kill++) {
    await sleep(random(40));
    proxy.restore();
    const haveAllSurvived = fleet.killOne();
    const fault = kill % FAULT_ROUND;
    if (fault === 2) proxy.cut();
    if (fault === 4) proxy.cutReplyTo(isBatch);
    if (fault === 7) {
      const signal = random(2) === 0 ? 'kill' : 'stop';
      restarting = restarting.then(() => redis[signal]()).then(() => redis.start());
    }
    // About half of the kills strike while others are still opening or taking over.
    await (random(2) === 0 ? sleep(random(120)) : fleet.ready());
    // Threads die too young for a call that hangs to show otherwise.
    if (haveAllSurvived && random(2) === 0) await settle();
    if (kill % DELIVERY_EVERY === 0) await repair().then(() => nextDelivery(client));
    if (kill % REPORT_EVERY === 0) console.log(`${kill} kills, ${Math.round((performance.now() - startMs) / 1000)} s`);
  }
  await settle();
}

async function storedJobs(store: Store, state: 'waiting' | 'delayed' | 'dead'): Promise<(Task & { state: string })[]> {
  const jobs = await store.queue<Task>(JOBS).peek({ state, limit: Infinity });
  return jobs.map(({ data }) => ({ ...data, state }));
}

/** Opens the folder cold, finishes what is due, and returns the jobs that are left. What will not drain shows as lost. */
async function drain(setting: Setting): Promise<Pick<Evidence, 'stored'> & { stats: StoreStats }> {
  const { store, features } = await Work.start(setting, 'last');
  for (const endMs = performance.now() + DRAIN_MAX_MS; performance.now() < endMs; await sleep(100)) {
    const parked = (await storedJobs(store, 'delayed')).filter(({ plan }) => plan === 'parked');
    const queues = await Promise.all([MESSAGES, JOBS].map((name) => store.queue(name).stats()));
    if (queues.reduce((sum, { waiting, active, delayed }) => sum + waiting + active + delayed, 0) === parked.length)
      break;
  }
  const stored = await Promise.all((['waiting', 'delayed', 'dead'] as const).map((state) => storedJobs(store, state)));
  await features?.drain();
  const stats = await store.stats();
  await store.close({ timeoutMs: 0 });
  return { stored: stored.flat(), stats };
}

/** Adds to the troubles, and returns more figures to print. */
function auditFullStore(
  { troubles, fullCount }: Findings,
  stats: StoreStats,
  peakBytes: number,
): Record<string, object> {
  troubles.push(...auditBounds(stats, peakBytes, fullCount));
  const { counts, faults } = auditFeatures(readJournals(setting.journalsPath));
  for (const [fault, count] of Object.entries(faults)) if (count > 0) troubles.push(`${count} ${fault}`);
  const [flood, failing] = [FLOOD, FAILING].map((name) => {
    const { pushed, dropped, dead } = stats.queues[name].totals;
    return { accepted: pushed, 'dropped or expired': dropped, dead };
  });
  const store = {
    'bytes allowed': stats.maxBytes,
    used: stats.usedBytes,
    'on disk at most': peakBytes,
    'times full': fullCount,
  };
  return { features: counts, 'feature faults': faults, flood, failing, store };
}

const folder = mkdtempSync(join(tmpdir(), 'spillway-soak-'));
const redis = await startRedis();
const proxy = await startProxy(redis.port);
const setting: Setting = {
  storePath: join(folder, 'store'),
  journalsPath: join(folder, 'journals'),
  redisUrl: `redis://${proxy.host}:${proxy.port}`,
  seed: flags.seed as string,
  keptOneIn: Math.max(KEPT_ONE_IN_MIN, Math.round(killCount / 4)),
  isTrickle: flags.trickle,
};
mkdirSync(setting.journalsPath);
console.log(
  `seed ${setting.seed}, ${killCount} kills, ${flags.trickle ? 'a trickle' : `overflow ${overflow}`}, in ${folder}`,
);
if (flags.trickle) mkdirSync(setting.storePath, { mode: 0o700 });
else await fillStore(setting.storePath, overflow, seeded(`${setting.seed} flood`));
const stopWatching = watchFolderSize(setting.storePath);
const fleet = new Fleet(setting, seeded(`${setting.seed} victims`));
try {
  await torment(fleet, redis, proxy, seeded(`${setting.seed} timing`));
  await fleet.end();
  const { stored, stats } = await drain(setting);
  const peakBytes = stopWatching();
  const arrived = (await redis.client().lrange(MESSAGES, 0, -1)).map((text) => JSON.parse(text));
  const findings = audit({ entries: readJournals(setting.journalsPath), arrived, stored });
  findings.troubles.push(...fleet.troubles);
  const { messages, jobs, troubles } = findings;
  const ofFullStore = flags.trickle ? {} : auditFullStore(findings, stats, peakBytes);
  conclude(folder, { killed: fleet.kills, messages, jobs, ...ofFullStore }, troubles, isClean(findings));
} finally {
  await fleet.end();
  await proxy.close();
  await redis.dispose();
}
