import type { Region } from './region.js';

export const ID_LENGTH = 26;
export const REGION = Symbol('region');
export const BODY_START = Symbol('body start');
export const BODY_BYTES = Symbol('body bytes');
export const WRITE_ID = Symbol('write id');
export const IS_JUST_BEFORE = Symbol('is just before');

/**
 * A message that a destination can read where it lies, without a string or a Buffer for each. It is no base class, since
 * calling one would treble the cost of making a message.
 */
export interface InPlace {
  readonly [REGION]: Region;
  readonly [BODY_START]: number;
  readonly [BODY_BYTES]: number;
  [WRITE_ID](target: Uint8Array, start: number): void;
  /** True only if the other's id is the next after this one's. */
  [IS_JUST_BEFORE](other: InPlace): boolean;
}

/**
 * The `send` and `prepare` functions that show their messages to no code of the user's, and have let go of them once
 * a send has succeeded. Those messages, their bytes and the signal are then used for a later batch.
 */
export const keepsNoMessage: WeakSet<object> = new WeakSet();

let hasBrand = (_: object): boolean => false;

/** For the one class of such messages. Only it can test for a private field, which no wrapper can imitate. */
export function setInPlaceBrand(test: (value: object) => boolean): void {
  hasBrand = test;
}

/** False also for what a user has derived from one or wrapped around it, which may have other bytes. */
export function isInPlace(value: object): value is InPlace {
  return hasBrand(value);
}
