import { distributed } from 'spillway/bullmq';
import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { startRedis } from '../../support/redis.js';
import { openStore } from '../../support/store.js';
import { queueOn } from '../support.js';

let prefixCount = 0;

/** One server for a file's tests. */
export function sharedRedis() {
  const shared = {};
  beforeAll(async () => {
    shared.server = await startRedis({ persist: false });
  });
  afterAll(() => shared.server.dispose());
  return shared;
}

export async function ownRedis(options) {
  const server = await startRedis(options);
  onTestFinished(() => server.dispose());
  return server;
}

/** Machines that share their queues with each other, and with no other test. */
export function fleetOn(server) {
  const prefix = `test${prefixCount++}`;
  const bull = (name = 'jobs') => queueOn(server, { name, prefix });
  return {
    prefix,
    bull,
    async machine({ path, ...options } = {}) {
      const opened = await openStore({ path });
      return { ...opened, queue: distributed(opened.store, bull(), options) };
    },
    withoutFolder() {
      const queue = distributed(null, bull());
      onTestFinished(() => queue.close({ timeoutMs: 0 }));
      return queue;
    },
  };
}

export const aborted = (signal) =>
  new Promise((resolve) => signal.addEventListener('abort', () => resolve(signal.reason.code)));
