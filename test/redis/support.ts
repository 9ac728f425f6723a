import { execFile } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { onTestFinished } from 'vitest';
import { startProxy } from '../support/proxy.js';
import { reserveRedis } from '../support/redis.js';

/** A server that is still down, and ends with the test. */
export async function downRedis(options?) {
  const server = await reserveRedis(options);
  onTestFinished(() => server.dispose());
  return server;
}

export async function upRedis(options?) {
  const server = await downRedis(options);
  await server.start();
  return server;
}

export async function proxyTo(server) {
  const proxy = await startProxy(server.port);
  onTestFinished(() => proxy.close());
  return Object.assign(proxy, { url: `redis://${proxy.host}:${proxy.port}` });
}

export const isBatch = (chunk) => /\r\neval(sha)?\r\n/i.test(chunk.toString('latin1'));

export const range = (count, first = 0) => Array.from({ length: count }, (_, index) => first + index);

export const numbersIn = async (client, key = 'jobs') => (await client.lrange(key, 0, -1)).map(Number);

let lastId = 0;

/** A message as the forwarder would hand it over. */
export function message(data, fields = {}) {
  const now = Date.now();
  const bytes = Buffer.from(JSON.stringify(data));
  const id = `m${String(++lastId).padStart(9, '0')}`;
  return { id, bytes, data, codec: 'json', priority: 0, enqueuedAt: now, dueAt: now, ...fields };
}

/** Stands in for the forwarder: `send(values)` is the next batch, `send(values, { number })` a given one. */
export function sender(destination) {
  onTestFinished(() => destination.close?.());
  const ownEpoch = randomBytes(8).toString('hex');
  let next = 0;
  return (values, { epoch = ownEpoch, number = next++, signal = new AbortController().signal } = {}) => {
    const messages = values.map((value) => (value?.bytes ? value : message(value)));
    return destination.send(messages, { signal, batch: { epoch, number }, blocked() {}, unblocked() {} });
  };
}

export const failureOf = (promise) =>
  promise.then(
    () => Promise.reject(new Error('It did not fail.')),
    (error) => error,
  );

export const fixture = (name) => fileURLToPath(new URL(`fixtures/${name}`, import.meta.url));

/** Resolves to what the script printed, once it has ended by itself. */
export async function runFixture(name, argument) {
  const args = [fixture(name), JSON.stringify(argument)];
  return (await promisify(execFile)(process.execPath, args, { timeout: 30_000 })).stdout;
}
