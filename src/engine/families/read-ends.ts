import type { Reply, Request } from '../../ipc/calls.js';
import type { Families, Home } from './families.js';

const PAGE_BYTES = 2 ** 20;
const PAGE_CHILDREN = 4096;

/** A page of a family's ends, with `null` for each child that has none yet. */
export function readEnds(
  families: Families,
  home: Home,
  { family, total, from }: Request<'children'>,
): Reply<'children'> {
  if (!families.find(family, total, home.key)) return null;
  const ends: (Uint8Array | null)[] = [];
  for (let sizeBytes = 0; from + ends.length < total && ends.length < PAGE_CHILDREN && sizeBytes < PAGE_BYTES; ) {
    const end = families.ends.get(family, from + ends.length) ?? null;
    ends.push(end);
    sizeBytes += end?.length ?? 0;
  }
  return ends;
}
