import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { deferred } from '../../dist/base/waiting.js';
import { startScript } from '../support/script.js';
import { openStore, statsOf, tempFolder } from '../support/store.js';

export const AT_ONCE = { type: 'fixed', delayMs: 0 };

export async function openJobs(options) {
  const opened = await openStore(options);
  return { ...opened, queue: opened.store.queue('jobs'), stats: () => statsOf(opened.store, 'jobs') };
}

/** A promise that the test resolves. */
export function latch() {
  const { promise, resolve } = deferred();
  return { opened: promise, open: resolve };
}

/** A store's path, and consumers for it in other processes (see fixtures/consumer.mjs) whose logs are read as one. */
export function workplace() {
  const folder = tempFolder();
  const input = { path: join(folder, 'store'), log: join(folder, 'log'), release: join(folder, 'release') };
  mkdirSync(input.log);
  const entries = () =>
    readdirSync(input.log)
      .flatMap((name) => readFileSync(join(input.log, name), 'utf8').split('\n').slice(0, -1))
      .map((line) => JSON.parse(line))
      .sort(([left], [right]) => left - right)
      .map(([, entry]) => entry);
  return {
    ...input,
    input,
    entries,
    starts: () => entries().filter(({ event }) => event === 'start'),
    ends: () => entries().filter(({ event }) => event === 'end'),
    start: (settings = {}) => startScript(CONSUMER, { ...input, ...settings }),
    /** Opens the store, and closes it again so that the next process to come is the owner. */
    async visit(use) {
      const opened = await openJobs({ path: input.path });
      const result = await use(opened);
      await opened.store.close();
      return result;
    },
  };
}

export const CONSUMER = new URL('./fixtures/consumer.mjs', import.meta.url);
export const numbersOf = (entries) => entries.map(({ n }) => n);
export const ascending = (numbers) => numbers.toSorted((left, right) => left - right);
