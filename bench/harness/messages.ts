/** The messages, each with its number inside, and the check that all of them arrived. */
import { setImmediate as nextTurn } from 'node:timers/promises';

export const MESSAGE_BYTES = 100;
/** Keeps every number at eight digits, and so every message at one size. */
const FIRST = 10_000_000;
const TURN_MESSAGES = 1000;

export interface Sms {
  n: number;
  to: string;
  text: string;
}

/** 100 bytes as JSON. */
export function sms(index: number): Sms {
  return { n: FIRST + index, to: '+15550100123', text: 'Your code is 482913. It is valid for the next 10 minutes' };
}

export function smsText(index: number): string {
  return JSON.stringify(sms(index));
}

export function smsBytes(index: number): Buffer {
  return Buffer.from(smsText(index));
}

export function listOf<T>(count: number, make: (index: number) => T): T[] {
  return Array.from({ length: count }, (_, index) => make(index));
}

/** Calls `step` for each index, and lets the event loop turn after every thousand, as it would in a service. */
export async function inTurns(count: number, step: (index: number) => unknown): Promise<void> {
  for (let start = 0; start < count; start += TURN_MESSAGES) {
    const end = Math.min(count, start + TURN_MESSAGES);
    for (let index = start; index < end; index++) step(index);
    await nextTurn();
  }
}

export async function inBatches<T>(values: readonly T[], size: number, send: (batch: T[]) => unknown): Promise<void> {
  for (let start = 0; start < values.length; start += size) await send(values.slice(start, start + size));
}

export function checkCount(what: string, actual: number, expected: number): void {
  if (actual !== expected) throw new Error(`${what}: ${actual}, but there should be ${expected}.`);
}

/** Takes a message as an object, or as JSON in a string or a buffer. */
export type Visit = (message: unknown) => void;

export function indexOf(message: unknown): number {
  const isEncoded = typeof message === 'string' || Buffer.isBuffer(message);
  return ((isEncoded ? JSON.parse(message.toString()) : message) as Sms).n - FIRST;
}

/** Expects messages 0 to `count - 1`, once each. */
export class Arrivals {
  readonly all: Promise<void>;
  readonly #seen: Uint8Array;
  #distinct = 0;
  #total = 0;
  #resolve = (): void => {};

  constructor(count: number) {
    this.#seen = new Uint8Array(count);
    this.all = new Promise((resolve) => {
      this.#resolve = resolve;
    });
  }

  readonly add: Visit = (message) => {
    const index = indexOf(message);
    if (this.#seen[index] === 0) this.#distinct++;
    this.#seen[index] = 1;
    if (++this.#total === this.#seen.length) this.#resolve();
  };

  check(): void {
    checkCount('Distinct messages that arrived', this.#distinct, this.#seen.length);
    checkCount('Messages that arrived, with repeats', this.#total, this.#seen.length);
  }
}

/** Something that holds messages, and can give them all up. */
export interface Holder {
  takeAll(visit: Visit): Promise<unknown>;
}

export async function checkHeld(holder: Holder, count: number): Promise<void> {
  const arrivals = new Arrivals(count);
  await holder.takeAll(arrivals.add);
  arrivals.check();
}
