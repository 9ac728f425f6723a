/** Replaces instances and deletes their folders while Redis comes and goes, then checks that nothing was lost or repeated. */
import { mkdirSync, mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { startProxy } from '../../test/support/proxy.js';
import { startRedis } from '../../test/support/redis.js';
import { readJournals } from '../journal.js';
import { seeded } from '../random.js';
import { conclude, countOf } from '../run.js';
import { isBatch, MESSAGES } from '../work.js';
import { audit } from './audit.js';
import { Deployment, type Instance } from './deployment.js';
import type { Fact, Setting } from './facts.js';
import { placeOf } from './place.js';

/** Above a whole batch, which is taken in as one, and below most backlogs. */
const SMALL_BYTES = 1.25 * 2 ** 20;
/** From this many replacements on, a run fails if it has missed some kind of handover. */
const LONG_RUN = 20;
const REPORT_EVERY = 20;
const REPLY_MAX_MS = 5000;
/** What happens to Redis before each replacement of a round. */
const ROUND = ['loses replies', 'ends', 'stays away', 'starts', 'is cut off', 'works'] as const;

const { values: flags } = parseArgs({
  options: {
    replacements: { type: 'string' },
    instances: { type: 'string', default: '5' },
    seed: { type: 'string', default: String(Date.now()) },
    s3: { type: 'boolean', default: false },
  },
});
const replacementCount = countOf('replacements', flags.replacements);
const instanceCount = countOf('instances', flags.instances);
const random = seeded(`${flags.seed} replacements`);

async function disturb(fault: (typeof ROUND)[number]): Promise<void> {
  if (fault === 'loses replies') {
    const { swallowed } = proxy;
    proxy.cutReplyTo(isBatch);
    const endMs = performance.now() + REPLY_MAX_MS;
    while (proxy.swallowed < swallowed + instanceCount && performance.now() < endMs) await sleep(10);
  } else if (fault === 'ends') await redis[random(2) === 0 ? 'kill' : 'stop']();
  else if (fault === 'starts') await repair();
  else if (fault === 'is cut off') proxy.cut();
}

async function repair(): Promise<void> {
  await redis.start();
  proxy.restore();
}

async function replace(old: Instance, isStaged: boolean): Promise<Instance> {
  const maxBytes = isStaged || random(5) === 0 ? SMALL_BYTES : undefined;
  const startsFirst = !isStaged && random(2) === 0;
  if (!startsFirst) await deployment.stop(old);
  const started = await deployment.start({ maxBytes, awaitsBacklog: isStaged });
  if (startsFirst) await deployment.stop(old);
  return started;
}

async function roll(): Promise<void> {
  const startMs = performance.now();
  const seats = await Promise.all(Array.from({ length: instanceCount }, () => deployment.start()));
  let seat = 0;
  for (let step = 0, done = 0; done < replacementCount; step++) {
    const fault = ROUND[step % ROUND.length];
    await sleep(random(600));
    await disturb(fault);
    // A round begins with a small store that meets a backlog, and is replaced before it can have made room for it all.
    const isStaged = fault === 'loses replies';
    if (fault !== 'ends') seat = random(instanceCount);
    // Two at once race for the same backlogs.
    const count = Math.min(!isStaged && random(4) === 0 ? 2 : 1, instanceCount, replacementCount - done);
    const chosen = Array.from({ length: count }, (_, offset) => (seat + offset) % instanceCount);
    await Promise.all(
      chosen.map(async (each) => {
        seats[each] = await replace(seats[each], isStaged);
        if (++done % REPORT_EVERY === 0)
          console.log(`${done} replacements, ${Math.round((performance.now() - startMs) / 1000)} s`);
      }),
    );
  }
  await Promise.all(seats.map((instance) => deployment.stop(instance)));
}

const folder = mkdtempSync(join(tmpdir(), 'spillway-soak-'));
mkdirSync(join(folder, 'journals'));
const redis = await startRedis();
const proxy = await startProxy(redis.port);
const server = flags.s3 ? await (await import('../../test/support/s3.js')).startS3() : undefined;
Object.assign(process.env, server?.env);
const setting: Setting = {
  folder,
  bucket: await server?.bucket(),
  redisUrl: `redis://${proxy.host}:${proxy.port}`,
  seed: flags.seed,
};
const deployment = new Deployment(setting);
try {
  const place = await placeOf(setting);
  console.log(`seed ${flags.seed}, ${replacementCount} replacements through ${place.description}, in ${folder}`);
  await roll();
  await repair();
  await deployment.start({ isLast: true });
  const arrived = (await redis.client().lrange(MESSAGES, 0, -1)).map((text) => JSON.parse(text));
  const { troubles, ...figures } = audit([...readJournals<Fact>(join(folder, 'journals'))], arrived);
  troubles.push(...deployment.troubles);
  for (const name of await place.list(new AbortController().signal)) troubles.push(`${name} is left in the place.`);
  for (const [kind, count] of Object.entries(replacementCount < LONG_RUN ? {} : figures['handed over']))
    if (count === 0) troubles.push(`No ${kind} were handed over, so the run shows nothing about them.`);
  conclude(
    folder,
    figures,
    troubles,
    troubles.length === 0 && Object.values(figures.faults).every((count) => count === 0),
  );
} finally {
  await deployment.end();
  await proxy.close();
  await Promise.all([redis.dispose(), server?.dispose()]);
}
