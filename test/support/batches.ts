import { randomBytes } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { failureOf, send } from './hand-made.js';

/** Stands in for the forwarder of one queue: `send(messages)` is its next batch, `send(messages, 3)` a given one. */
export function batchesTo(destination, epoch = randomBytes(12).toString('hex')) {
  onTestFinished(() => destination.close());
  let last = 0;
  const next = (messages, number = ++last, context = {}) =>
    send(destination, messages, { batch: { epoch, number }, ...context });
  return { epoch, send: next, fail: (...args) => failureOf(next(...args)) };
}
