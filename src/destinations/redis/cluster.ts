/**
 * Finds the master of one slot. A destination has one key, so it needs a plain connection to one node, on which WAIT
 * follows its write. After any failure, a redirection included, it asks again.
 */
import { addAbortListener } from 'node:events';
import type { RedisOptions } from 'ioredis';
import type { NodeAddress } from './address.js';
import { connectClient, LOOKUP_TIMEOUT_MS } from './client.js';

type SlotRange = [first: number, last: number, ...masterThenReplicas: [host: string | null, port: number][]];

export class ClusterMap {
  /** The nodes of the last answer, for when every seed is down. */
  #learned: NodeAddress[] = [];
  #lookups = 0;

  async findMaster(
    slot: number,
    seeds: readonly NodeAddress[],
    options: RedisOptions,
    signal: AbortSignal,
  ): Promise<NodeAddress> {
    // Each lookup starts one node further on, so that a dead or cut-off node is not asked first for ever.
    const turn = this.#lookups++;
    let firstError: unknown;
    for (const node of [...rotate(seeds, turn), ...rotate(this.#learned, turn)]) {
      signal.throwIfAborted();
      try {
        return this.#pick(slot, await askForSlots(node, options, signal), node, options);
      } catch (error) {
        firstError ??= error;
      }
    }
    throw firstError;
  }

  #pick(slot: number, ranges: SlotRange[], asked: NodeAddress, { natMap }: RedisOptions): NodeAddress {
    const toAddress = ([host, port]: SlotRange[2]): NodeAddress => {
      // A node that does not know its own address leaves it empty.
      const announced = { host: host || asked.host, port: Number(port) };
      const name = `${announced.host}:${port}`;
      return (typeof natMap === 'function' ? natMap(name) : natMap?.[name]) ?? announced;
    };
    const range = ranges.find(([first, last]) => first <= slot && slot <= last);
    if (!range) throw new Error(`CLUSTERDOWN no node serves slot ${slot}`);
    const nodes = ranges.flatMap(([, , ...servers]) => servers.map(toAddress));
    this.#learned = [...new Map(nodes.map((node) => [`${node.host}:${node.port}`, node])).values()];
    return toAddress(range[2]);
  }
}

async function askForSlots(node: NodeAddress, options: RedisOptions, signal: AbortSignal): Promise<SlotRange[]> {
  const lifetime = new AbortController();
  const onAbort = addAbortListener(signal, () => lifetime.abort());
  const timeouts = { connectTimeout: LOOKUP_TIMEOUT_MS, commandTimeout: LOOKUP_TIMEOUT_MS };
  try {
    const client = await connectClient({ ...timeouts, ...options }, node, lifetime.signal);
    return (await client.call('CLUSTER', 'SLOTS')) as SlotRange[];
  } finally {
    onAbort[Symbol.dispose]();
    lifetime.abort();
  }
}

function rotate<T>(items: readonly T[], by: number): T[] {
  return items.map((_, index) => items[(index + by) % items.length]);
}
