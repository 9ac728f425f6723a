/**
 * Finding the job that kills its process, among those that were running when it died.
 *
 * S1  With each further death fewer suspects run together, while ordinary jobs fill the other slots. The last few run
 *     one at a time, and alone.
 * S2  A death counts against a job only if no other is likely to have caused it. Then its earlier ones count too.
 * S3  A consumer that ends no job is held back for a limited time, which grows with the suspect's deaths. So long jobs
 *     and loops that collect jobs go on, and a job that takes long to kill is still found.
 */
import type { Failure } from '../../base/failure.js';
import { crashesAt, type Extras, extrasAt, parseLabelsAt } from '../../ring/envelope.js';
import type { Block } from '../../wal/block.js';

export type Place = Readonly<{ block: Block; index: number }>;
type Blame = Pick<Extras, 'attempts' | 'crashes' | 'uncounted'>;

export const CRASH: Failure = {
  name: 'ConsumerDied',
  message: 'The thread or process ended while it was running this job.',
};

/** One death says little: it is what any deploy does. */
const SUSPECT_DEATHS = 2;
/** After so many, a job is to blame even if ordinary jobs ran beside it. */
const LIKELY_DEATHS = 4;
/** A job can run out of memory in a process that expects to be stopped, so there is an end to excuses. */
const EXCUSED_MAX = 20;
/** Narrowing a group this small would cost a death and save little time. */
const SOLO_GROUP_SIZE = 2;

export function blameOf({ block, index }: Place): Blame {
  return extrasAt(block.region, block.offsets[index]);
}

/** The deaths that were not excused. `crashes` counts all deaths, and `attempts` and `uncounted` only those. */
function deathsOf({ attempts, crashes, uncounted }: Blame): number {
  return Math.min(crashes, attempts + uncounted);
}

/** The push's `attempts`, or else the consumer's. */
export function attemptsMaxOf({ block, index }: Place, consumers: number): number {
  return parseLabelsAt(block.region, block.offsets[index]).maxAttempts ?? consumers;
}

/** 0 for an ordinary job. One that may be on its last attempt is a suspect at once. */
export function suspicionOf(place: Place, attemptsMax: number): number {
  if (crashesAt(place.block.region, place.block.offsets[place.index]) === 0) return 0;
  const blame = blameOf(place);
  const deaths = deathsOf(blame);
  if (deaths >= SUSPECT_DEATHS) return deaths - SUSPECT_DEATHS + 1;
  return deaths > 0 && blame.attempts + blame.uncounted + 1 >= attemptsMaxOf(place, attemptsMax) ? 1 : 0;
}

/** S1: how many jobs of this suspicion or more a consumer may hold: a half of its slots, an eighth, a 64th. */
export function groupSizeOf(blame: Blame, suspicion: number, concurrency: number): number {
  const size = Math.floor(concurrency / 2 ** ((suspicion * (suspicion + 1)) / 2));
  return size <= SOLO_GROUP_SIZE || blame.uncounted === 0 ? 1 : size;
}

/** S3. A loop over `pull` may be unable to end any job until it gets more. */
export function patienceMs(suspicion: number, isPull: boolean): number {
  return isPull ? Math.min(60_000, 250 * 2 ** (suspicion - 1)) : 1000 * 4 ** (suspicion - 1);
}

export function isGuilty(blame: Blame, attemptsMax: number): boolean {
  return deathsOf(blame) > 0 && blame.attempts >= attemptsMax && blame.uncounted === 0;
}

/** S2. `running` is all that ran in its process, itself included. */
export function isLikelyCause<Job extends Place & { solo: boolean; consumer: object }>(
  run: Job,
  running: readonly Job[],
): boolean {
  if (running.length === 1) return true;
  if (!run.solo) return false;
  const others = running.filter((other) => other !== run);
  if (others.every(({ consumer }) => consumer !== run.consumer)) return true;
  return deathsOf(blameOf(run)) >= LIKELY_DEATHS && others.every((other) => deathsOf(blameOf(other)) < SUSPECT_DEATHS);
}

export function afterDeath({ attempts, crashes, uncounted }: Blame, isCause: boolean, isExcused: boolean): Blame {
  if (isExcused && crashes < EXCUSED_MAX) return { attempts, crashes: crashes + 1, uncounted };
  if (isCause) return { attempts: attempts + uncounted + 1, crashes: crashes + 1, uncounted: 0 };
  return { attempts, crashes: crashes + 1, uncounted: uncounted + 1 };
}
