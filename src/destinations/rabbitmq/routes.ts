/**
 * What a destination remembers of the routes that take nothing, so that their messages can step aside for others'.
 * A route is a routing key, with the `userId` if there is one.
 */

import { performance } from '../../base/clock.js';
import type { Publication } from './publication.js';

/** A queue that is only behind takes something within this time, and its messages keep their place. */
const STUCK_AFTER_MS = 1000;
const ASIDE_MAX_MS = 30_000;
const REMEMBERED_MAX = 10_000;

export function routeOf({ routingKey, properties: { userId } }: Publication): string {
  return userId === undefined ? routingKey : `${routingKey}\n${userId}`;
}

export class Routes {
  readonly #failing = new Map<string, { sinceMs: number; isFull: boolean }>();
  #routedAtMs = -Infinity;

  /** Takes in the answers to a batch. */
  note(publications: readonly Publication[]): void {
    const nowMs = performance.now();
    if (publications.some(wasRouted)) this.#routedAtMs = nowMs;
    if (this.#failing.size > REMEMBERED_MAX) this.#failing.clear();
    for (const each of this.#failing.size > 0 ? publications : []) {
      if (each.answer === 'confirmed') this.#failing.delete(routeOf(each));
    }
    for (const each of publications) {
      if (each.answer === undefined || each.answer === 'confirmed') continue;
      const sinceMs = this.#failing.get(routeOf(each))?.sinceMs ?? nowMs;
      this.#failing.set(routeOf(each), { sinceMs, isFull: each.answer === 'nacked' });
    }
  }

  get hasRouted(): boolean {
    return this.#routedAtMs > -Infinity;
  }

  get hasFailing(): boolean {
    return this.#failing.size > 0;
  }

  /** Another message has been routed since this one's route began to fail, so the fault is not everyone's. */
  wasPassed(publication: Publication): boolean {
    return this.#routedAtMs > (this.#failing.get(routeOf(publication))?.sinceMs ?? Infinity);
  }

  isStuckFull(publication: Publication): boolean {
    return this.#failing.get(routeOf(publication))?.isFull === true && this.asideMs(publication) > 0;
  }

  /** How long it should step aside: as long as its route has failed, or 0 if that is not long yet. */
  asideMs(publication: Publication): number {
    const failingMs = performance.now() - (this.#failing.get(routeOf(publication))?.sinceMs ?? Infinity);
    return failingMs < STUCK_AFTER_MS ? 0 : Math.min(failingMs, ASIDE_MAX_MS);
  }
}

export function wasRouted({ answer, properties, delayQueueTtlMs }: Publication): boolean {
  return answer === 'confirmed' && properties.mandatory === true && delayQueueTtlMs === undefined;
}
