import { randomBytes } from 'node:crypto';
import { expect, onTestFinished } from 'vitest';
import { message, send } from '../support/hand-made.js';
import { startProxy } from '../support/proxy.js';
import { reserveRedis } from '../support/redis.js';
import { startScript } from '../support/script.js';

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

export const numbersIn = async (client, key = 'jobs') => (await client.lrange(key, 0, -1)).map(Number);

let made = 0;
/** Sorts in the order made, as real ids do. */
const nextId = () => `m${String(++made).padStart(9, '0')}`;

/** Stands in for the forwarder: `send(values)` is the next batch, `send(values, { number })` a given one. */
export function sender(destination) {
  onTestFinished(() => destination.close?.());
  const ownEpoch = randomBytes(8).toString('hex');
  let next = 0;
  return (values, { epoch = ownEpoch, number = next++, signal = new AbortController().signal } = {}) => {
    const messages = values.map((value) => (value?.bytes ? value : message(value, { id: nextId() })));
    return send(destination, messages, { signal, batch: { epoch, number } });
  };
}

export async function expectToEndByItself(connection) {
  const script = startScript(new URL('fixtures/send-and-end.mjs', import.meta.url), connection);
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
  expect(script.lines).toEqual(['sent']);
}
