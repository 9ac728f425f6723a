import type { Region } from './region.js';

export const ID_LENGTH = 26;
export const WRITE_ID = Symbol('write id');
export const IS_JUST_BEFORE = Symbol('is just before');

/** A message that a destination can read where it lies, without a string or a Buffer for each. */
export abstract class InPlace {
  readonly #region: Region;
  readonly #bodyStart: number;
  readonly #bodyBytes: number;

  constructor(region: Region, bodyStart: number, bodyEnd: number) {
    this.#region = region;
    this.#bodyStart = bodyStart;
    this.#bodyBytes = bodyEnd - bodyStart;
  }

  /** False also for what a user has derived from one, which may have other bytes. */
  static is(value: object): value is InPlace {
    return #region in value;
  }

  static regionOf(message: InPlace): Region {
    return message.#region;
  }

  static bodyStartOf(message: InPlace): number {
    return message.#bodyStart;
  }

  static bodyBytesOf(message: InPlace): number {
    return message.#bodyBytes;
  }

  get bytes(): Buffer {
    return this.#region.view(this.#bodyStart, this.#bodyStart + this.#bodyBytes);
  }

  abstract [WRITE_ID](target: Uint8Array, start: number): void;

  /** True only if the other's id is the next after this one's. */
  abstract [IS_JUST_BEFORE](other: InPlace): boolean;
}
