/** What the demo's three parts agree on: which thread pushes which message, and how it says how far it got. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

export const THREADS = 4;

export interface Plan {
  /** Holds the store, the input and the receipts. */
  folder: string;
  /** How many messages are pushed. Message `n` carries line `n` of the input, which starts over when it ends. */
  total: number;
  destination: { file: string } | { url: string; key: string };
}

export const inputPath = (folder: string): string => join(folder, 'input.jsonl');
export const receiptPath = (folder: string, thread: number): string => join(folder, `receipt-${thread}`);

/** How many messages a thread pushes. Its message number `turn` is message `turn * THREADS + thread` of the run. */
export function shareOf(total: number, thread: number): number {
  return Math.ceil((total - thread) / THREADS);
}

/** The line goes in as text, so that it arrives byte for byte. */
export function messageText(lines: readonly string[], n: number): string {
  return `{"n":${n},"value":${lines[n % lines.length]}}`;
}

/** `NaN` for anything that `messageText` did not make. */
export function numberOf(text: string): number {
  return Number(/^\{"n":(\d+),/.exec(text)?.[1]);
}

/** How many pushes have returned on each thread: evidence that is kept outside the store. */
export function readReceipts(folder: string): number[] {
  return Array.from({ length: THREADS }, (_, thread) => readFileSync(receiptPath(folder, thread)).readUInt32LE());
}
