import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { recordingDestination } from 'spillway/testing';
import { expect, test } from 'vitest';
import { ROOT, run } from '../support/run.js';
import { openStore } from '../support/store.js';

const promtool = (args, input) => run('promtool', args, { input });

async function samplesOf(store) {
  const samples = [...(await store.metrics()).matchAll(/^spillway_(.*) (\S+)$/gm)];
  return Object.fromEntries(samples.map(([, series, value]) => [series, value === '+Inf' ? Infinity : Number(value)]));
}

test('promtool accepts an empty store, and queue names that look like syntax', async () => {
  const { store } = await openStore();
  expect(await promtool(['check', 'metrics'], await store.metrics())).toEqual({ code: 0, stdout: '', stderr: '' });

  for (const name of ['a"} 1', 'back\\', '\\n', '# HELP', '{x="y"},', '__proto__', '注文 📦', 'a\u2028b', '$&', ' ']) {
    store.queue(name).push(1);
  }
  store.queue('forwarded').forward(recordingDestination());
  await expect.poll(() => store.metrics()).toContain('spillway_forwarder_state{');
  const text = await store.metrics();
  expect(await promtool(['check', 'metrics'], text)).toEqual({ code: 0, stdout: '', stderr: '' });
  for (const label of [String.raw`a\"} 1`, String.raw`back\\`, String.raw`\\n`, '__proto__', '$&']) {
    expect(text).toContain(`spillway_pushed_total{queue="${label}"} 1\n`);
  }
});

test('the figures follow an outage and its end', async () => {
  const { store } = await openStore({ maxBytes: 2 ** 20 });
  expect(await samplesOf(store)).toMatchObject({ accepting: 1, buffer_full_in_seconds: Infinity });
  const queue = store.queue('q');
  const broker = recordingDestination();
  broker.fail();
  queue.forward(broker);
  queue.pushMany(['a', 'b', 'c']);
  queue.push('later', { delayMs: 3_600_000 });

  await expect
    .poll(() => samplesOf(store))
    .toMatchObject({
      'fallback_active{queue="q"}': 1,
      'forwarder_state{queue="q",state="down"}': 1,
      'forwarder_state{queue="q",state="live"}': 0,
      'messages{queue="q",state="waiting"}': 3,
      'messages{queue="q",state="delayed"}': 1,
      'oldest_age_seconds{queue="q"}': expect.toSatisfy((age) => age > 0.2 && age < 60),
    });
  const during = await samplesOf(store);
  expect(during.buffer_usage_ratio).toBeGreaterThan(0);
  expect(during.buffer_usage_ratio).toBe(during.buffer_used_bytes / 2 ** 20);

  broker.recover();
  broker.reject(({ data }) => data === 'c');
  await queue.purge({ state: 'delayed' });
  await queue.onEmpty();
  await expect
    .poll(() => samplesOf(store))
    .toMatchObject({
      'fallback_active{queue="q"}': 0,
      'messages{queue="q",state="dead"}': 1,
      'pushed_total{queue="q"}': 4,
      'delivered_total{queue="q"}': 2,
      'dead_total{queue="q"}': 1,
      'dropped_total{queue="q"}': 1,
      'residence_seconds_count{queue="q"}': 2,
      'residence_seconds_sum{queue="q"}': expect.toSatisfy((sum) => sum > 0.4 && sum < 120),
    });
});

test('a full store is not accepting', async () => {
  const { store } = await openStore({ maxBytes: 4096 });
  while (store.queue('q').tryPush('x'.repeat(100)));
  expect(await samplesOf(store)).toMatchObject({ accepting: 0 });
});

test('the example alerts are valid, fire when they should, and use metrics that exist', async () => {
  expect(await promtool(['check', 'rules', 'examples/alerts.yml'])).toMatchObject({ code: 0 });
  expect(await promtool(['test', 'rules', 'test/metrics/alerts.test.yml'])).toMatchObject({ code: 0, stderr: '' });
  const text = await (await openStore()).store.metrics();
  for (const name of readFileSync(join(ROOT, 'examples/alerts.yml'), 'utf8').match(/spillway_\w+/g)) {
    expect(text).toContain(`# TYPE ${name} `);
  }
});

test('stats lists at most maxQueues, and the larger before those that were only named', async () => {
  const { store } = await openStore();
  for (const size of [1, 3000, 2, 2000]) store.queue(`q${size}`).push('x'.repeat(size));
  store.queue('empty');
  const { queues, queueCount } = await store.stats({ maxQueues: 2 });
  expect([Object.keys(queues), queueCount]).toEqual([['q2000', 'q3000'], 4]);
});
