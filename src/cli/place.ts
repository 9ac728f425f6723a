/** How commands get at a handoff place, and what they say of it. */
import { statSync } from 'node:fs';
import { isAbsolute } from 'node:path';
import type { HandoffStats, StoreStats } from '../base/stats.js';
import type { Place } from '../handoff/place.js';
import { placeAt } from '../handoff/place-at.js';
import { Requests } from '../handoff/requests.js';
import { type Manifest, Shelf, type Survey, statsOf } from '../handoff/shelf.js';
import { CommandError } from './command.js';
import { backlogsOf } from './summary.js';
import { counted } from './text.js';

type Totals = Omit<HandoffStats, 'lastError'>;
export type Left = Readonly<{ stats: Totals; lines: readonly string[]; isEmpty: boolean }>;

/** A store takes in up to three quarters of its cap, and a message takes more room there than in a backlog. */
const CAP_FACTOR = 2;

/** A mistyped folder must not pass for an empty place. */
export function existingPlace(name: string): Place {
  const place = placeAt(name);
  const { description } = place;
  if (!isAbsolute(description) || statSync(description, { throwIfNoEntry: false })?.isDirectory()) return place;
  const problem = `There is no folder ${JSON.stringify(name)}. The path is wrong, or nothing was ever handed over.`;
  throw new CommandError('ERR_HANDOFF', problem);
}

export function survey(place: Place): Promise<Survey> {
  return new Shelf(new Requests(place)).survey();
}

export function totalsIn({ parcels, flaws }: Survey): Totals {
  return { ...statsOf([...parcels.values()]), unreadable: flaws.size };
}

export function stateOf({ holder, parts }: Manifest): 'waiting' | 'being written' | 'being taken in' {
  if (holder === null) return 'waiting';
  return parts === null ? 'being written' : 'being taken in';
}

/** What a command has left in the place. `full` has the figures of a store that had no room for more. */
export async function leftIn(place: Place, full: StoreStats | undefined): Promise<Left> {
  const found = await survey(place);
  const stats = totalsIn(found);
  const heldCount = [...found.parcels.values()].filter(({ manifest }) => manifest.holder !== null).length;
  const isEmpty = stats.messages + stats.unreadable + heldCount === 0;
  const lines = [`${place.description} now has ${backlogsOf(stats)}.`];
  if (heldCount > 0) lines.push(`  Another store holds ${counted(heldCount, 'backlog')}.`);
  if (full && !isEmpty) {
    const maxBytes = CAP_FACTOR * (full.maxBytes + stats.bytes);
    lines.push(`  The folder had no room for more. Check its disk, and add --max-bytes ${maxBytes}.`);
  }
  return { stats, lines, isEmpty };
}
