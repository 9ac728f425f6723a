import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { retryDelayMs } from '../../dist/client/forwarder/flow-control.js';
import { Pacer } from '../../dist/client/forwarder/pacer.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';

/** The most messages in any one second of `[timeMs, count]` pairs. */
function busiestSecond(sends) {
  const inSecondFrom = ([start]) =>
    sends.reduce((sum, [at, count]) => sum + (at >= start && at < start + 1000 ? count : 0), 0);
  return Math.max(...sends.map(inSecondFrom));
}

/** Sends as fast as the pacer allows, on a simulated clock. */
function simulate(pacer, fromMs, untilMs) {
  const sends = [];
  for (let nowMs = fromMs; nowMs < untilMs; nowMs += Math.max(0.5, pacer.waitMs(pacer.burst, nowMs))) {
    sends.push([nowMs, pacer.burst]);
    pacer.spend(pacer.burst, nowMs);
    pacer.succeeded(nowMs);
  }
  return sends;
}

test('the ramp starts at 100 per 50 ms and doubles each second, up to the cap', () => {
  const sends = simulate(new Pacer(2000, 20_000, 0), 0, 7000);
  expect(sends.slice(0, 2)).toEqual([
    [0, 100],
    [50, 100],
  ]);
  const perSecond = range(7).map((second) =>
    sends.reduce((sum, [at, count]) => sum + (Math.floor(at / 1000) === second ? count : 0), 0),
  );
  for (const [second, rate] of [2000, 4000, 8000, 16_000, 20_000, 20_000, 20_000].entries()) {
    expect(Math.abs(perSecond[second] / rate - 1)).toBeLessThanOrEqual(0.1);
  }
});

test('a flaky destination does not hold the ramp at its start, and a long outage resets it', () => {
  const pacer = new Pacer(2000, Infinity, 0);
  for (const round of range(5)) {
    simulate(pacer, round * 3000, round * 3000 + 2500);
    pacer.failed();
  }
  expect(pacer.burst).toBeGreaterThan(1000);
  for (const _ of range(20)) pacer.failed();
  expect(pacer.burst).toBe(100);
});

test('a ten-second outage earns no credit under a limit of 200 a second', () => {
  const pacer = new Pacer(2000, 200, 0);
  const before = simulate(pacer, 0, 2000);
  pacer.failed();
  expect(busiestSecond([...before, ...simulate(pacer, 12_000, 22_000)])).toBeLessThanOrEqual(210);
});

test('after 1,100 failures in a row the delay is still finite, capped and jittered', () => {
  const delays = range(1100, 1).map(retryDelayMs);
  expect(delays.every((delay) => delay >= 25 && delay <= 2000)).toBe(true);
  expect(new Set(delays.slice(-100)).size).toBeGreaterThan(90);
});

test('maxPerSecond holds through a real outage with live traffic', async () => {
  const { store } = await openStore();
  const queue = store.queue('q');
  queue.pushMany(range(400));
  const sends = [];
  let isDown = true;
  const send = async (messages) => {
    if (isDown) throw new Error('down');
    sends.push([performance.now(), messages.length]);
  };
  queue.forward({ send }, { maxPerSecond: 200 });
  for (const n of range(100)) {
    queue.push(n);
    isDown = n < 50;
    await sleep(20);
  }
  await queue.onEmpty();
  expect(sends.reduce((sum, [, count]) => sum + count, 0)).toBe(500);
  expect(busiestSecond(sends)).toBeLessThanOrEqual(210);
});

test('a backlog from before a restart is ramped', async () => {
  const { store, path } = await openStore();
  store.queue('q').pushMany(range(5000));
  await store.close();
  const queue = (await openStore({ path })).store.queue('q');
  const sizes = [];
  queue.forward({ send: async (messages) => sizes.push(messages.length) });
  await queue.onEmpty();
  expect([...new Set(sizes.slice(0, -1))].slice(0, 2)).toEqual([100, 200]);
});

test('a backlog is ramped although the batch that the outage left in doubt was the last at the time', async () => {
  const { store } = await openStore();
  const queue = store.queue('q');
  const sizes = [];
  const send = async (messages) => {
    if (sizes.push(messages.length) > 1) return;
    queue.pushMany(range(300));
    throw new Error('no reply');
  };
  queue.push(0);
  queue.forward({ send, onceOnly: true });
  await queue.onEmpty();
  expect(sizes.slice(0, 3)).toEqual([1, 1, 100]);
});

test('order, ids and the rate limit hold when the clock goes back an hour and forward a day, across a restart', async () => {
  const source = `
    import { open } from './dist/index.js';
    import { replaceWallClock } from './dist/base/clock.js';
    const { path, first, shifts } = JSON.parse(process.env.INPUT);
    let shiftMs = shifts[0];
    replaceWallClock(() => Date.now() + shiftMs);
    const store = await open({ path });
    const queue = store.queue('q');
    let next = first;
    const push = () => queue.pushMany(Array.from({ length: 150 }, () => next++));
    push();
    queue.forward({ send: async (batch) => {
      console.log(JSON.stringify([performance.now(), batch.map(({ id, data }) => [id, data])]));
      if (batch.some(({ data }) => data === first + 50)) { shiftMs = shifts[1]; push(); }
    } }, { maxPerSecond: 200 });
    await queue.onEmpty();
    await store.close();`;
  const path = tempFolder();
  const messages = [];
  for (const [first, shifts] of [
    [0, [0, -3_600_000]],
    [300, [-7_200_000, 86_400_000]],
  ]) {
    const script = startScript(source, { path, first, shifts });
    expect(await script.ended).toMatchObject({ code: 0 });
    const sends = script.lines.map((line) => JSON.parse(line));
    expect(busiestSecond(sends.map(([at, batch]) => [at, batch.length]))).toBeLessThanOrEqual(210);
    messages.push(...sends.flatMap(([, batch]) => batch));
  }
  expect(messages.map(([, data]) => data)).toEqual(range(600));
  expect([...new Set(messages.map(([id]) => id))].sort()).toEqual(messages.map(([id]) => id));
});
