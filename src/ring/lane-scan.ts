/** Follows the lanes without freeing them: for a reader that takes messages from them, and for an engine that only looks. */
import type { Region } from '../base/region.js';
import { dueAt, hasKeys, hasKin, isPlainMessage, Kind, kindAt } from './envelope.js';
import type { Lane } from './lane.js';
import { type Checkpoint, LaneCursor } from './lane-cursor.js';
import { hasFlag, MORE, POINTER } from './record.js';

/**
 * What a record is to a reader. It may take a `direct` one. It passes a `delayed` one and a `declaration`, and waits for
 * the store at one that `needs-store`. At a `pointer`, whose queues are not known, every reader waits.
 */
export type Route = 'direct' | 'delayed' | 'declaration' | 'needs-store' | 'pointer';

/** Returns false to stop before the record. */
export type Visit = (frames: Region, offset: number, route: Route) => boolean;

/** A chain needs the store, or a power cut could take the rest of it after a part was delivered. */
export function routeOf(frames: Region, offset: number, isInChain: boolean): Route {
  if (hasFlag(frames, offset, POINTER)) return 'pointer';
  if (!isInChain && isPlainMessage(frames, offset)) return 'direct';
  if (kindAt(frames, offset) === Kind.declaration) return 'declaration';
  if (isInChain || hasKeys(frames, offset) || hasKin(frames, offset)) return 'needs-store';
  return dueAt(frames, offset) === 0 ? 'direct' : 'delayed';
}

/** How much may stay in a lane after it is delivered. It takes room there, and a `flush` has to copy it. */
export function lingeringMaxBytes({ capacityBytes }: Lane): number {
  return Math.min(2 ** 17, capacityBytes / 16);
}

export class LaneScan {
  readonly #salt: number;
  readonly #reached = new Map<Lane, Checkpoint>();

  constructor(salt: number) {
    this.#salt = salt;
  }

  /** Starts again from the heads. Call this whenever they may have moved. */
  rewind(): void {
    this.#reached.clear();
  }

  passedBytes(lane: Lane): number {
    return (this.#reached.get(lane)?.position ?? 0) - lane.head();
  }

  isAtEnd(lane: Lane): boolean {
    const position = this.#reached.get(lane)?.position ?? lane.head();
    return lane.tail(position) === position;
  }

  /** Visits the lane's further records below a ticket. False if it was stopped, or has met damage. */
  advance(lane: Lane, belowTicket: number, visit: Visit): boolean {
    const from = this.#reached.get(lane) ?? { position: lane.head(), ticket: -1 };
    const cursor = new LaneCursor(lane, from, lane.tail(from.position), this.#salt);
    const { frames } = lane;
    let isWhole = true;
    // A chain's tickets are taken in one step, so `belowTicket` never parts it.
    for (let followsMore = false; isWhole; cursor.advance()) {
      if (!cursor.peek()) isWhole = !cursor.isTorn;
      else if (cursor.ticket < belowTicket) {
        const hasMore = hasFlag(frames, cursor.offset, MORE);
        isWhole = visit(frames, cursor.offset, routeOf(frames, cursor.offset, hasMore || followsMore));
        followsMore = hasMore;
        if (isWhole) continue;
      }
      break;
    }
    this.#reached.set(lane, cursor.checkpoint);
    return isWhole;
  }
}
