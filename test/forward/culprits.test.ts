/** A failure is held against a message only when deliveries show that the setup works. */
import { setTimeout as sleep } from 'node:timers/promises';
import { BlockedError, RejectedError, UnreachableError } from 'spillway';
import { describe, expect, test } from 'vitest';
import { openStore, range } from '../support/store.js';
import { backlog, fast, sink } from './support.js';

const idsOf = (messages) => messages.map(({ id }) => id);
const stateOf = async (queue) => (await queue.stats()).forwarder?.state;
const deadOf = async (queue) =>
  (await queue.deadLetters({ limit: Infinity })).map(({ data }) => data).sort((a, b) => a - b);

describe.each([
  ['all at once', idsOf, false],
  ['all at once, once only', idsOf, true],
  ['one at a time', (bad) => [bad[0].id], false],
  ['one at a time, once only', (bad) => [bad[0].id], true],
  ['not at all', () => [], false],
])('a destination that names what it refuses %s', (_, name, onceOnly) => {
  const refusing = (isBad) =>
    sink(
      (messages) => {
        const bad = messages.filter(({ data }) => isBad(data));
        if (bad.length > 0) throw new RejectedError(name(bad), 'no certificate');
      },
      { onceOnly },
    );

  test('buries five when it refuses everything, and gets the rest in order once mended', async () => {
    const { queue, events } = await backlog(500);
    let isBroken = true;
    const destination = refusing(() => isBroken);
    const forwarder = queue.forward(destination);
    await expect.poll(() => stateOf(queue)).toBe('blocked');
    await sleep(500);
    expect(events).toMatchObject({ blocked: [{ reason: expect.stringContaining('no certificate') }], up: [] });
    // Mended between two rounds.
    const { send } = destination;
    destination.send = (messages, context) => {
      isBroken &&= messages[0].data !== 5 || messages.length > 1;
      return send(messages, context);
    };
    await queue.onEmpty();
    expect([await deadOf(queue), destination.got]).toEqual([range(5), range(495, 5)]);
    await expect.poll(() => stateOf(queue)).toBe('live');
    await forwarder.close();
  });

  test('gets a lone good message between two hundreds of bad ones, which all become dead letters', async () => {
    const { queue } = await backlog(202);
    const isBad = (n) => n !== 100 && n !== 201;
    const destination = refusing(isBad);
    queue.forward(destination, fast);
    await queue.onEmpty();
    expect([await deadOf(queue), destination.got]).toEqual([range(202).filter(isBad), [100, 201]]);
  });

  test('gets the others after a mend, though the oldest is bad as well', async () => {
    const { queue } = await backlog(9);
    let isBroken = true;
    const destination = refusing((n) => isBroken || n === 5);
    queue.forward(destination, fast);
    await expect.poll(() => stateOf(queue)).toBe('blocked');
    isBroken = false;
    await queue.onEmpty();
    expect([await deadOf(queue), destination.got.toSorted()]).toEqual([range(6), [6, 7, 8]]);
  });

  test('is never blocked by bad messages among good ones', async () => {
    const { queue, events } = await backlog(400);
    const destination = refusing((n) => n % 2 === 0);
    queue.forward(destination, { ...fast, batchSize: 8 });
    await queue.onEmpty();
    expect([destination.got, events.blocked]).toEqual([range(400).filter((n) => n % 2), []]);
  });
});

test('the rest of a once-only batch goes under a new name if a refused message is kept', async () => {
  const { queue } = await backlog(10);
  const refuse = (messages) => {
    if (messages[0].data < 8) throw new RejectedError(idsOf(messages.filter(({ data }) => data < 8)));
  };
  const destination = sink(refuse, { onceOnly: true });
  queue.forward(destination, fast);
  await queue.onEmpty();
  expect(destination.calls.map(({ data }) => data)).toEqual([range(10), [8, 9], [5, 6, 7]]);
  expect(new Set(destination.calls.map(({ number }) => number)).size).toBe(3);
});

test('the search for a good message goes no deeper than 10,000 and three batches', async () => {
  const { queue, events } = await backlog(30_000);
  const destination = sink((messages) => Promise.reject(new RejectedError(idsOf(messages))));
  queue.forward(destination, { ...fast, batchSize: 4000 });
  await expect.poll(() => destination.calls.length).toBeGreaterThan(8);
  expect(Math.max(...destination.calls.map(({ data }) => data.at(-1)))).toBeLessThan(22_010);
  expect(events.dead).toHaveLength(5);
});

test.each([
  [false, 100_000],
  [true, 100_000],
  [true, 500],
])('good messages among more than 10,000 bad ones go (onceOnly: %s, batchSize: %i)', async (onceOnly, batchSize) => {
  const { queue, store } = await backlog(24_000);
  await store.stats();
  const refuse = (messages) => {
    const bad = messages.filter(({ data }) => data % 2 === 0 || data < 20);
    if (bad.length > 0) throw new RejectedError(idsOf(bad));
  };
  queue.forward(sink(refuse, { onceOnly }), { ...fast, batchSize });
  await expect.poll(async () => (await queue.stats()).totals).toMatchObject({ delivered: 11_990, dead: 12_010 });
});

/** Sends one message at a time, and lets those for which `errorFor` gives an error step aside. */
function steppingAside(errorFor, options = { delayMs: 0 }) {
  const tries = [];
  async function send(messages, { confirm, retryLater }) {
    for (const { id, data } of messages) {
      const error = errorFor(data);
      tries.push({ data, at: performance.now() });
      if (error) void retryLater([id], { ...options, error });
      else confirm([id]);
    }
  }
  return { send, triesOf: (n) => tries.filter(({ data }) => data === n) };
}

test.each([
  ['a reason', () => 'gone'],
  ['a BlockedError', () => new BlockedError('gone')],
  ['an UnreachableError', () => new UnreachableError('gone')],
])("messages that step aside for %s use the push's attempts, or else the forwarder's", async (_, error) => {
  const { queue } = await backlog(20);
  queue.push(20, { attempts: 2 });
  queue.push('good');
  const destination = steppingAside((data) => data !== 'good' && error());
  queue.forward(destination, { attempts: 4 });
  await queue.onEmpty();
  expect(range(21).map((n) => destination.triesOf(n).length)).toEqual([...range(20).map(() => 4), 2]);
  expect(await deadOf(queue)).toEqual(range(21));
  expect((await queue.deadLetters()).find(({ data }) => data === 0)).toMatchObject({
    attempts: 4,
    error: { message: 'gone' },
  });
});

test.each([
  [UnreachableError, 0],
  [BlockedError, 5],
])('when all step aside for %o, %i are buried', async (Failure, deadCount) => {
  const { queue } = await backlog(20);
  let isBroken = true;
  const destination = steppingAside(() => isBroken && new Failure('away'));
  queue.forward(destination, { attempts: 2 });
  await expect.poll(() => destination.triesOf(19).length).toBeGreaterThan(5);
  isBroken = false;
  await queue.onEmpty();
  expect((await queue.stats()).totals).toMatchObject({ dead: deadCount, delivered: 20 - deadCount });
});

test('with no delayMs, the wait doubles from a second', async () => {
  const { queue } = await backlog(1);
  const destination = steppingAside(() => 'busy', {});
  queue.forward(destination, { attempts: 3 });
  await queue.onEmpty();
  const [first, second, third] = destination.triesOf(0).map(({ at }) => at);
  expect(second - first).toBeGreaterThan(990);
  expect(third - second).toBeGreaterThan(1990);
});

test.each([
  [false, (ids) => `500 (message ${ids[0]})`],
  [true, (ids) => `500 (one of the 3 messages from ${ids[0]} to ${ids[2]})`],
])('an outage that one message causes names it (onceOnly: %s)', async (onceOnly, reasonOf) => {
  const { queue, ids } = await backlog(3);
  queue.forward(sink(() => Promise.reject(new UnreachableError('500')), { onceOnly }));
  await expect.poll(async () => (await queue.stats()).forwarder?.lastError).toBe(reasonOf(ids));
});

test('no error is shown while a forwarder is paused, or catches up after it', async () => {
  const { queue } = await backlog(10_000);
  const shown = async () => (await queue.stats()).forwarder;
  let isDown = true;
  const forwarder = queue.forward(
    sink(() => isDown && Promise.reject(new UnreachableError('away'))),
    { maxPerSecond: 100 },
  );
  await expect.poll(shown).toMatchObject({ state: 'down', lastError: 'away' });
  forwarder.pause();
  await expect.poll(shown).toMatchObject({ state: 'paused', lastError: null });
  isDown = false;
  forwarder.resume();
  await expect.poll(shown).toMatchObject({ state: 'catching-up', lastError: null });
  await forwarder.close();
});

const refuseAll = (messages) => Promise.reject(new RejectedError(idsOf(messages)));

test('forwarders that follow one another bury five between them, also through restarts of the store', async () => {
  let { store, queue, path } = await backlog(50);
  for (const _ of range(3)) {
    const destination = sink(refuseAll);
    const forwarder = queue.forward(destination);
    await expect.poll(() => destination.calls.length).toBeGreaterThan(2);
    await forwarder.close();
    await store.close();
    ({ store } = await openStore({ path }));
    queue = store.queue('q');
  }
  expect(await deadOf(queue)).toEqual(range(5));

  const mended = queue.forward(sink());
  await queue.onEmpty();
  await mended.close();
  queue.push(50);
  queue.forward(sink(refuseAll));
  await expect.poll(() => deadOf(queue)).toEqual([...range(5), 50]);
});

describe.each([
  ['the same forwarder', false],
  ['the next forwarder', true],
])('a once-only batch in doubt that %s finds wholly refused', (_, isHandedOver) => {
  /** Its first reply is lost. Like Redis, it skips a batch unless the number is above the last of that epoch. */
  async function inDoubt(hasArrived, isBad) {
    const { queue } = await backlog(50);
    const [got, lastNumbers] = [[], new Map()];
    let isFirst = true;
    async function send(messages, { batch: { epoch, number } }) {
      const bad = isFirst ? [] : messages.filter(({ data }) => isBad(data));
      if (bad.length > 0) throw new RejectedError(idsOf(bad));
      if ((hasArrived || !isFirst) && number > (lastNumbers.get(epoch) ?? 0)) {
        lastNumbers.set(epoch, number);
        got.push(...messages.map(({ data }) => data));
      }
      if (!isFirst) return;
      isFirst = false;
      if (isHandedOver) void first.close().then(() => queue.forward(destination, fast));
      throw new UnreachableError('reply lost');
    }
    const destination = { send, onceOnly: true };
    const first = queue.forward(destination, fast);
    await expect.poll(() => stateOf(queue)).toBe('blocked');
    return { queue, got };
  }

  test.each([false, true])('is kept, and arrives once after a mend (had arrived: %s)', async (hasArrived) => {
    let isBroken = true;
    const { queue, got } = await inDoubt(hasArrived, () => isBroken);
    queue.pushMany(range(10, 50));
    await sleep(200);
    isBroken = false;
    await queue.onEmpty();
    expect(await deadOf(queue)).toEqual(range(5));
    expect(got.toSorted((a, b) => a - b)).toEqual(hasArrived ? range(60) : range(55, 5));
  });

  test('does not hold up a good message behind it', async () => {
    const { queue, got } = await inDoubt(false, (n) => n < 50);
    queue.push(50);
    await queue.onEmpty();
    expect([await deadOf(queue), got]).toEqual([range(50), [50]]);
  });
});

test('having stepped aside in an outage is not held against a message that a broken setup then refuses', async () => {
  const { queue } = await backlog(50);
  const seen = new Set();
  queue.forward({
    async send(messages, { retryLater }) {
      if (messages.some(({ id }) => seen.has(id))) return refuseAll(messages);
      for (const { id } of messages) seen.add(id);
      void retryLater(idsOf(messages.slice(1)), { delayMs: 0, error: new UnreachableError('away') });
    },
  });
  await expect.poll(() => stateOf(queue)).toBe('blocked');
  expect(await deadOf(queue)).toEqual(range(5, 1));
});

test('messages that step aside in an outage wait longer as it goes on', async () => {
  const { queue } = await backlog(1);
  const destination = steppingAside(() => new UnreachableError('away'), {});
  queue.forward(destination);
  await expect.poll(() => destination.triesOf(0).length).toBe(3);
  const [, second, third] = destination.triesOf(0).map(({ at }) => at);
  expect(third - second).toBeGreaterThan(1990);
});
