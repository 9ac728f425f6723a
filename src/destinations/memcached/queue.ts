/**
 * The queue of two counters.
 *
 *   <key>w      the last slot written        <key>r   the last slot read
 *   <key><n>    the message in slot n        <key>:lock   held by the producer that is writing
 *
 * A consumer raises <key>r and skips a slot that is empty, so values are stored first and <key>w is raised after them.
 * Nothing is ever overwritten or deleted: a value goes in with `add`, and counts as delivered only if <key>w can then be
 * raised with `cas` from where it stood before. That alone prevents a loss, whoever else writes. The lock only spares
 * producers the repeats that a lost race costs, so it may expire under one that is slow.
 */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Body } from '../byte-writer.js';
import { BlockedError, UnreachableError } from '../contract.js';
import { type MemcachedClient, type Reply, STORED, storing } from './client.js';
import { isFull, refusal } from './server.js';

/** memcached's clock ticks in seconds, so this is between one and two. */
const LOCK_SECONDS = 2;
const LOCK_POLL_MS = 5;
const LEFTOVERS_PER_TRY = 250;

export class CounterQueue {
  readonly #client: MemcachedClient;
  readonly #key: string;

  constructor(client: MemcachedClient, key: string) {
    this.#client = client;
    this.#key = key;
  }

  async depth(): Promise<number> {
    const [counters] = await this.#client.ask(`gets ${this.#key}w ${this.#key}r`);
    return Math.max(0, this.#count(counters, 'w') - this.#count(counters, 'r'));
  }

  /** Appends a leading part of `values`, and resolves to its length. That is 0 after clearing what was in the way. */
  async append(values: readonly Body[], signal: AbortSignal): Promise<number> {
    const counters = await this.#lock(signal);
    const unlock = `delete ${this.#key}:lock`;
    let filled: { slotCount: number; areOurs: boolean };
    let last: number;
    try {
      // Two consumers that race for the last message leave <key>r ahead, and would never come back for those slots.
      last = Math.max(this.#count(counters, 'w'), this.#count(counters, 'r'));
      filled = await this.#fill(last + 1, values);
    } catch (error) {
      await this.#client.ask(unlock);
      throw error;
    }
    const { flags, version } = counters.items?.get(`${this.#key}w`) ?? {};
    const raise = `cas ${this.#key}w${storing(String(last + filled.slotCount), { flags, version })}`;
    let [raised] = await this.#client.ask(raise, unlock);
    // Small values can take the last room for the new count, and no consumer can free those. The lock has made room.
    if (isFull(raised)) [raised] = await this.#client.ask(raise);
    if (raised === STORED) return filled.areOurs ? filled.slotCount : 0;
    if (!/^(EXISTS|NOT_FOUND)$/.test(raised.status)) throw refusal(raised);
    throw new UnreachableError(`Another program changed memcached's ${this.#key}w while a batch was written.`);
  }

  /** Resolves to the two counters, of which <key>w exists. */
  async #lock(signal: AbortSignal): Promise<Reply> {
    const key = this.#key;
    const read = `gets ${key}w ${key}r`;
    for (;;) {
      const [lock, counters] = await this.#client.ask(
        `add ${key}:lock${storing('1', { seconds: LOCK_SECONDS })}`,
        read,
      );
      if (lock.status === 'NOT_STORED') {
        await sleep(Math.random() * LOCK_POLL_MS, undefined, { signal });
        continue;
      }
      if (lock !== STORED) throw refusal(lock);
      if (counters.items?.size === 2) return counters;
      // A consumer's `incr` creates no counter.
      const [written, , created] = await this.#client.ask(
        `add ${key}w${storing('0')}`,
        `add ${key}r${storing('0')}`,
        read,
      );
      if (!created.items?.has(`${key}w`)) throw refusal(written);
      return created;
    }
  }

  /** Resolves to how many slots from `first` on are fit to be read: all with our values, or all with another's. */
  async #fill(first: number, values: readonly Body[]): Promise<{ slotCount: number; areOurs: boolean }> {
    const key = this.#key;
    // A try that broke off leaves values behind. If they are another batch's, they go first.
    const [leftover] = await this.#read(first, 1);
    if (leftover !== undefined && !holds(leftover, values[0])) {
      const held = await this.#read(first, LEFTOVERS_PER_TRY);
      return { slotCount: [...held, undefined].indexOf(undefined), areOurs: false };
    }
    const adding = this.#client.addAll(key, first, values);
    // Read after the values are in: a consumer that gets to a slot later than this finds it filled.
    const [[counter], replies] = await Promise.all([this.#client.ask(`gets ${key}r`), adding]);
    if (this.#count(counter, 'r') >= first) {
      throw new UnreachableError(`A consumer raised memcached's ${key}r past ${key}w while a batch was written.`);
    }
    const isWhole = replies.every((reply) => reply === STORED);
    const held = isWhole ? undefined : await this.#read(first, values.length);
    const end = held ? values.findIndex((value, index) => !holds(held[index], value)) : -1;
    if (end === 0) throw refusal(replies[0]);
    return { slotCount: end < 0 ? values.length : end, areOurs: true };
  }

  async #read(first: number, count: number): Promise<(string | undefined)[]> {
    const slots = Array.from({ length: count }, (_, index) => `${this.#key}${first + index}`);
    const replies = await Promise.all(slots.map((slot) => this.#client.ask(`gets ${slot}`)));
    return replies.map(([{ items }], index) => items?.get(slots[index])?.value);
  }

  #count(reply: Reply, counter: 'w' | 'r'): number {
    if (reply.status !== 'END') throw refusal(reply);
    const value = reply.items?.get(this.#key + counter)?.value ?? '0';
    // memcached pads with spaces a number that has become shorter.
    if (/^\d{1,15} *$/.test(value)) return Number(value);
    throw new BlockedError(`memcached's ${this.#key}${counter} is not a counter. Delete it, or choose another key.`);
  }
}

function holds(slot: string | undefined, value: Body): boolean {
  return slot === value.bytes.toString('latin1');
}
