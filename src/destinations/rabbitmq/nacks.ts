/**
 * What to do about nacks, which usually mean that a queue is full. They are remembered from one send to the next:
 *
 * - A message nacked by one queue may have been stored by another, so each resend can repeat it. Only one nacked
 *   message per route is resent, as a probe, until that one is taken.
 * - A message above a queue's limit in bytes is nacked for ever. It is given up once it has been passed several times
 *   by much smaller messages, with none of them nacked. Chance can let equal messages pass each other at a full queue.
 */
import type { Publication } from './publication.js';

/** The ids that are still nacked, each with how many times it has been passed. */
export type Nacks = ReadonlyMap<string, number>;

export const PASSED_MAX = 3;

/** `isHeld`: it is to wait for its route's probe. */
export function pickProbes(
  publications: readonly Publication[],
  isHeld: (each: Publication) => boolean,
): Publication[] {
  const probes = new Map<string, Publication>();
  for (const each of publications) {
    if (isHeld(each) && !probes.has(routeOf(each))) probes.set(routeOf(each), each);
  }
  return [...probes.values()];
}

/** What to publish once the probes have their answers. */
export function afterProbes(
  publications: readonly Publication[],
  isHeld: (each: Publication) => boolean,
): Publication[] {
  const stillFull = new Set(publications.filter(({ answer }) => answer === 'nacked').map(routeOf));
  return publications.filter((each) => !each.answer && !(isHeld(each) && stillFull.has(routeOf(each))));
}

export function countNacks(publications: readonly Publication[], earlier: Nacks): Nacks {
  const nacks = new Map<string, number>();
  const nacked = publications.filter(({ id, answer }) => answer === 'nacked' || (!answer && earlier.has(id)));
  if (nacked.length === 0) return nacks;

  const full = new Set(nacked.filter(({ id }) => !earlier.has(id)).map(routeOf));
  const largestTakenBytes = new Map<string, number>();
  for (const each of publications) {
    if (each.answer !== 'confirmed') continue;
    largestTakenBytes.set(routeOf(each), Math.max(each.body.length, largestTakenBytes.get(routeOf(each)) ?? 0));
  }
  for (const each of nacked) {
    const takenBytes = largestTakenBytes.get(routeOf(each)) ?? Infinity;
    const wasPassed = each.answer === 'nacked' && each.body.length > 2 * takenBytes;
    nacks.set(each.id, full.has(routeOf(each)) ? 0 : (earlier.get(each.id) ?? 0) + Number(wasPassed));
  }
  return nacks;
}

function routeOf({ exchange, routingKey }: Publication): string {
  return `${exchange}\n${routingKey}`;
}
