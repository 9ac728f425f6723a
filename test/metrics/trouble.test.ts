import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { recordingDestination } from 'spillway/testing';
import { expect, test } from 'vitest';
import { freezeOwner } from '../support/freeze.js';
import { ROOT, run } from '../support/run.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';

const KiB = Buffer.alloc(1024 - 40);
const samplesIn = (text) => new Map([...text.matchAll(/^(spillway_.*) (\S+)$/gm)].map(([, ...sample]) => sample));

/** Has promtool check which of the example alerts fire, four minutes after the store's answer went from `before` to `after`. */
async function expectAlerts(before, after, expected) {
  expect(await run('promtool', ['check', 'metrics'], { input: after })).toEqual({ code: 0, stdout: '', stderr: '' });
  const scrapes = [samplesIn(before), samplesIn(after)];
  const input_series = [...new Set(scrapes.flatMap((samples) => [...samples.keys()]))].map((series) => {
    const [first, second] = scrapes.map((samples) => samples.get(series)?.replace('+Inf', 'Inf'));
    return { series, values: `${`${first ?? '_'} `.repeat(16)}${second ? `${second} `.repeat(5) : 'stale'}`.trim() };
  });
  const firing = {
    expr: 'count by (alertname, queue) (ALERTS{alertstate="firing"})',
    eval_time: '20m',
    exp_samples: expected.map((labels) => ({ labels, value: 1 })),
  };
  const file = join(tempFolder(), 'test.yml');
  const tests = [{ interval: '1m', input_series, promql_expr_test: [firing] }];
  writeFileSync(file, JSON.stringify({ rule_files: [join(ROOT, 'examples/alerts.yml')], tests }));
  expect(await run('promtool', ['test', 'rules', file])).toMatchObject({ code: 0, stderr: '' });
}

test('refused messages are counted by queue, across processes and restarts', async () => {
  const { store, path } = await openStore({ maxBytes: 2 ** 20 });
  const queue = store.queue('q', { maxBytes: 4096 });
  expect(range(10).filter(() => queue.tryPush(KiB))).toHaveLength(4);
  expect(() => queue.push(KiB)).toThrow(/maxBytes/);
  expect(() => queue.pushMany([KiB, KiB])).toThrow(/maxBytes/);
  expect(store.fanOut([queue, 'copy']).tryPush(KiB)).toBeUndefined();
  expect(() => queue.push(Buffer.alloc(5000))).toThrow(expect.objectContaining({ code: 'ERR_MESSAGE_TOO_LARGE' }));
  expect((await queue.stats()).totals).toMatchObject({ pushed: 4, refused: 10 });

  const source = `import { open } from 'spillway';
    const queue = (await open(JSON.parse(process.env.INPUT))).queue('q');
    for (let n = 0; n < 20_000; n++) queue.tryPush(Buffer.alloc(984));
    process.kill(process.pid, 'SIGKILL');`;
  await Promise.all(range(2).map(() => startScript(source, { path }).ended));
  await store.close();

  const again = (await openStore({ path })).store;
  expect(await again.stats()).toMatchObject({
    totals: { refused: 40_011 },
    queues: { q: { totals: { refused: 40_010 } } },
  });
  const text = await again.metrics();
  expect(text).toContain('spillway_refused_total{queue="q"} 40010\n');
  expect(text).toContain('spillway_buffer_refused_total 40011\n');
  await again.queue('q').remove();
  expect((await again.queue('q').stats()).totals.refused).toBe(0);
});

test('with more refused queues than are counted one by one, the sum and the largest counts stay exact', async () => {
  const { store } = await openStore({ maxBytes: 4096 });
  while (store.queue('busy').tryPush(KiB));
  for (const _ of range(9)) store.queue('busy').tryPush(KiB);
  for (const index of range(5000)) store.queue(`q${index}`).tryPush(KiB);
  expect((await store.stats()).totals.refused).toBe(5010);
  expect((await store.queue('busy').stats()).totals.refused).toBe(10);
  expect((await store.queue('q4999').stats()).totals.refused).toBe(1);
});

test('a store with a frozen engine serves what it knows, and the alerts fire', async () => {
  const path = tempFolder();
  const owner = `import { open } from 'spillway';
    await (await open(JSON.parse(process.env.INPUT))).stats();
    console.log('open');
    setInterval(() => {}, 1000);`;
  await startScript(owner, { path }).printed('open');
  const { store } = await openStore({ path, laneBytes: 65_536 });
  const queue = store.queue('q');
  queue.push(KiB, { delayMs: 3_600_000 });
  await store.stats();
  const before = await store.metrics();
  const { thaw } = freezeOwner(path);

  expect(await store.metrics()).toContain('spillway_engine_up 0\n');
  await expect.poll(() => store.metrics(), { timeout: 30_000 }).toContain('spillway_accepting 0\n');
  const stalled = await store.metrics();
  expect(Number(samplesIn(stalled).get('spillway_buffer_used_bytes'))).toBeGreaterThan(1000);
  expect(samplesIn(stalled).get('spillway_buffer_max_bytes')).toBe(String(2 ** 30));
  const alerts = ['{alertname="SpillwayRefusingMessages"}', '{alertname="SpillwayEngineNotAnswering"}'];
  await expectAlerts(before, stalled, alerts);
  while (queue.tryPush(KiB));
  await expectAlerts(before, await store.metrics(), [...alerts, '{alertname="SpillwayRefusedMessages"}']);

  thaw();
  await expect.poll(() => store.metrics()).toContain('spillway_refused_total{queue="q"} 1\n');
}, 60_000);

test('a store that closes during a scrape, or before it, says that it is not accepting', async () => {
  const { store } = await openStore();
  const during = store.metrics();
  await store.close();
  expect(await during).toContain('spillway_accepting 0\n');
  expect([...samplesIn(await store.metrics())]).toEqual([
    ['spillway_accepting', '0'],
    ['spillway_engine_up', '0'],
  ]);
});

test('a queue with messages and no reader raises an alert within minutes, and no other queue does', async () => {
  const { store } = await openStore();
  await store.stats();
  const before = await store.metrics();
  const broker = recordingDestination();
  broker.fail();
  store.queue('forwarded').forward(broker);
  store.queue('consumed').consume(() => new Promise(() => {}));
  await store.queue('paused').pause();
  for (const name of ['forgotten', 'forwarded', 'consumed', 'paused']) store.queue(name).pushMany([1, 2]);
  store.queue('later').push(1, { delayMs: 3_600_000 });
  await expect.poll(() => store.metrics()).toMatch(/consumers\{queue="consumed"\} 1.*state="down"\} 1/s);
  await expectAlerts(before, await store.metrics(), ['{alertname="SpillwayNoReader", queue="forgotten"}']);
});

test('the prom-client recipe survives a collector that throws, on a server that catches nothing', async () => {
  const recipe = /^export function[^`]*(?:`[^`\n]+`[^`]*)*/m.exec(
    readFileSync(join(ROOT, 'docs/recipes/prom-client.md'), 'utf8'),
  )[0];
  const script = startScript(
    `import { createServer } from 'node:http';
     import { open } from 'spillway';
     const Registry = {};
     ${recipe}
     const registry = { contentType: 'text/plain', metrics: () => Promise.reject(new Error('A collector threw.')) };
     const server = createServer(metricsHandler(registry, await open(JSON.parse(process.env.INPUT))));
     server.listen(0, '127.0.0.1', async () => console.log((await fetch('http://127.0.0.1:' + server.address().port)).status));`,
    { path: tempFolder() },
  );
  await expect.poll(() => script.lines).toEqual(['500']);
});
