import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { UnreachableError } from 'spillway';
import { expect, test } from 'vitest';
import { range } from '../support/store.js';
import { backlog, fast, sink } from './support.js';

/** Applies each batch once. `choose` says which of its messages. */
function marking(choose) {
  const [got, applied] = [[], new Set()];
  const send = async (messages, context) => {
    const chosen = await choose(messages, context);
    const name = JSON.stringify(context.batch);
    if (!applied.has(name)) got.push(...chosen.map(({ data }) => data));
    applied.add(name);
  };
  return { got, send, onceOnly: true };
}

test('a once-only send that was given up cannot leave a message out of its batch', async () => {
  const { queue, ids } = await backlog(3);
  let goOn: (value?: unknown) => void;
  const destination = marking(async (messages, { inDoubt, retryLater }) => {
    if (inDoubt) return messages;
    await new Promise((resolve) => {
      goOn = resolve;
    });
    await retryLater([ids[0]]);
    return messages.slice(1);
  });
  const forwarder = queue.forward(destination);
  await expect.poll(() => goOn).toBeDefined();
  await forwarder.close({ timeoutMs: 0 });
  goOn();
  await sleep(10);
  queue.forward(destination);
  await queue.onEmpty();
  expect(destination.got).toEqual(range(3));
});

test('a message that is buried leaves a once-only batch in doubt, whatever the error was', async () => {
  const { queue, ids } = await backlog(3);
  const hangUp = (messages) => messages.some(({ data }) => data === 1) && Promise.reject(new Error('socket hang up'));
  const destination = sink(hangUp, { onceOnly: true });
  queue.forward(destination);
  await expect.poll(() => destination.calls.length).toBeGreaterThan(0);
  expect(await queue.bury([ids[1]])).toBe(1);
  await expect.poll(() => destination.got).toEqual([0, 2]);
  expect(new Set(destination.calls.map(({ number }) => number)).size).toBe(1);
});

test('a batch in doubt is tried until it is confirmed, although its queue is paused', async () => {
  const { queue } = await backlog(2);
  const loseReply = (_, __, call) => call === 1 && queue.pause().then(() => Promise.reject(new Error('reply lost')));
  const destination = sink(loseReply, { onceOnly: true });
  queue.forward(destination, { batchSize: 1 });
  await expect.poll(() => queue.stats()).toMatchObject({ waiting: 1, active: 0, totals: { delivered: 1 } });
  expect(destination.got).toEqual([0]);
});

test('a once-only batch that is too slow shrinks, if the destination is sure that it stored nothing', async () => {
  const { queue } = await backlog(40);
  const rollBack = async (messages, { signal }) => {
    if (messages.length <= 20) return;
    await once(signal, 'abort');
    throw new UnreachableError('rolled back', { nothingSent: true });
  };
  const destination = sink(rollBack, { onceOnly: true });
  queue.forward(destination, { ...fast, batchSize: 40, timeoutMs: 50 });
  await expect.poll(() => destination.got).toEqual(range(40));
});
