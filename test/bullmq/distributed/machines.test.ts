/** Several machines, through kills and outages. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { distributed } from 'spillway/bullmq';
import { expect, onTestFinished, test } from 'vitest';
import { latch } from '../../jobs/support.js';
import { proxyTo } from '../../redis/support.js';
import { startScript } from '../../support/script.js';
import { openStore, range, tempFolder } from '../../support/store.js';
import { queueOn } from '../support.js';
import { aborted, fleetOn, ownRedis } from './support.js';

test('three machines lose no job through kills and a Redis outage, and each tick is one job', async () => {
  const server = await ownRedis();
  const { host, port } = server;
  const folder = tempFolder();
  const log = join(folder, 'log');
  const entries = (kind) =>
    readFileSync(log, 'utf8')
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line))
      .filter(([each]) => each === kind);
  const idsOf = (kind) => entries(kind).map(([, id]) => id);
  const boot = (index) =>
    startScript(new URL('./machine.mjs', import.meta.url), { path: join(folder, `${index}`), log, host, port });
  const machines = range(3).map(boot);
  const allReady = () => Promise.all(machines.map((machine) => machine.printed('ready')));
  const progress = async (kind, count) => {
    const goal = entries(kind).length + count;
    await expect.poll(() => entries(kind).length).toBeGreaterThan(goal);
  };

  await allReady();
  await progress('end', 200);
  await machines[0].kill();
  machines[0] = boot(0);
  await allReady();
  await server.kill();
  await progress('pushed', 200);
  // This one dies with jobs that only its folder has.
  await machines[1].kill();
  await server.start();
  machines[1] = boot(1);
  await progress('end', 200);
  await machines[2].kill();
  machines[2] = boot(2);
  await allReady();
  for (const { child } of machines) child.stdin.write('stop pushing\n');

  const watcher = distributed(null, queueOn(server, { name: 'jobs' }));
  onTestFinished(() => watcher.close());
  const unfinished = () => {
    const ended = new Set(idsOf('end'));
    return idsOf('pushed').filter((id) => !ended.has(id));
  };
  await expect.poll(unfinished).toEqual([]);
  await watcher.unschedule('each second');
  await watcher.onEmpty();
  for (const { child } of machines) child.stdin.write('close\n');
  // Each process ends by itself, so closing the store has closed every connection.
  expect(await Promise.all(machines.map(({ ended }) => ended))).toEqual(Array(3).fill({ code: 0, signal: null }));
  expect(machines.map(({ stderr }) => stderr)).toEqual(['', '', '']);

  expect(unfinished()).toEqual([]);
  const completed = idsOf('completed');
  expect(completed).toHaveLength(new Set(completed).size);
  const ticks = new Map(entries('start').flatMap(([, id, tickAt]) => (tickAt ? [[id, tickAt]] : [])));
  expect(ticks.size).toBeGreaterThanOrEqual(2);
  expect(new Set([...ticks.values()].map((tickAt) => tickAt / 1000).filter(Number.isInteger)).size).toBe(ticks.size);
  expect(await watcher.stats()).toMatchObject({ waiting: 0, delayed: 0, active: 0, dead: 0 });
  // No finished job is left, only the queue's own keys and a receipt for each forwarder.
  const keys = await server.client().keys('*');
  expect(keys.filter((key) => !/^bull:jobs:([a-z-]+|spillway:receipt:\w+)$/.test(key))).toEqual([]);
});

// The forwarder stops for good once Redis has the jobs, and before its folder knows.
const STUCK_MACHINE = `
  import { Queue } from 'bullmq';
  import { open } from 'spillway';
  import { distributed } from 'spillway/bullmq';
  const { path, connection, prefix } = JSON.parse(process.env.INPUT);
  const { addBulk } = Queue.prototype;
  Queue.prototype.addBulk = async function (jobs) {
    await addBulk.call(this, jobs.slice(0, -1));
    console.log(jobs.map(({ opts }) => opts.jobId).join());
    await new Promise(() => {});
  };
  const queue = distributed(await open({ path }), new Queue('jobs', { connection, prefix }));
  queue.pushMany(['finished', 'cancelled', 'delayed', 'unsent'], (value) => ({ delayMs: value === 'finished' ? 0 : 1e6, dedupeKey: value }));
`;

test('a batch that is sent again after a kill repeats no job that has finished or was cancelled since', async () => {
  const server = await ownRedis({ persist: false });
  const fleet = fleetOn(server);
  const path = tempFolder();
  const stuck = startScript(STUCK_MACHINE, {
    path,
    prefix: fleet.prefix,
    connection: { host: server.host, port: server.port },
  });
  await expect.poll(() => stuck.lines[0] ?? stuck.stderr).toMatch(/^[^,]+(,[^,]+){3}$/);
  await stuck.kill();
  const [finished, cancelled] = stuck.lines[0].split(',');
  const other = fleet.withoutFolder();
  const seen = [];
  other.consume(({ data }) => void seen.push(data));
  expect(await other.cancel(cancelled)).toBe(true);
  await expect.poll(() => other.get(finished)).toBeUndefined();

  const { queue, store } = await fleet.machine({ path });
  await store.queue('jobs').onEmpty();
  await queue.promoteDelayed();
  await queue.onEmpty();
  expect(seen.sort()).toEqual(['delayed', 'finished', 'unsent']);
  const client = server.client();
  for (const key of await client.keys('*:receipt:*')) expect(await client.hkeys(key)).toEqual([':whole']);
});

test('a lost reply repeats no job that has finished meanwhile, and closing ends on a silent link', async () => {
  const server = await ownRedis({ persist: false });
  const proxy = await proxyTo(server);
  const seen = [];
  const other = distributed(null, queueOn(server, { name: 'jobs' }));
  onTestFinished(() => other.close());
  const { store } = await openStore();
  const queue = distributed(store, queueOn({ host: server.host, port: proxy.port }, { name: 'jobs' }));
  other.consume(({ data }) => void seen.push(data));
  await queue.request('warm');

  proxy.swallowReplies();
  const id = queue.push('once');
  await expect.poll(async () => seen.length === 2 && (await other.get(id))).toBeUndefined();
  proxy.cut();
  proxy.restore();
  await queue.onEmpty();
  expect(seen).toEqual(['warm', 'once']);

  await other.close();
  const started = latch();
  queue.consume(({ signal }) => started.open() ?? aborted(signal));
  queue.push('running');
  await started.opened;
  proxy.stall();
  queue.push('left');
  expect((await store.close({ timeoutMs: 0 })).remaining).toBeGreaterThanOrEqual(1);
});

test('in an outage a push is kept and can be seen and cancelled, a wait goes on, and other calls end', async () => {
  const server = await ownRedis();
  const { queue, store, events } = await fleetOn(server).machine();
  const seen = [];
  queue.consume(({ data }) => seen.push(data) && data);
  await queue.request('before');
  await server.kill();

  const unwanted = queue.push('unwanted', { name: 'label', keepResultsMs: 1000, delayMs: 60_000 });
  const answer = queue.request('during');
  const refused = Promise.allSettled([queue.get('elsewhere'), queue.pause(), queue.schedules()]);
  await sleep(50);
  expect(await queue.get(unwanted)).toMatchObject({
    state: 'delayed',
    name: 'label',
    headers: undefined,
    data: 'unwanted',
  });
  expect(await queue.cancel(unwanted)).toBe(true);
  expect(await refused).toMatchObject(Array(3).fill({ reason: { code: 'ERR_UNREACHABLE' } }));
  expect([events.down.length, events.error[0].code]).toEqual([1, 'ERR_UNREACHABLE']);
  await server.start();
  expect(await answer).toBe('during');
  await queue.onEmpty();
  expect(seen).toEqual(['before', 'during']);

  await server.kill();
  queue.push('left');
  expect(await store.close({ timeoutMs: 0 })).toEqual({ remaining: 1 });
});

test('a Redis that refuses writes loses neither a job nor a family', async () => {
  const server = await ownRedis({ persist: false });
  const { queue, events } = await fleetOn(server).machine();
  await queue.stats();
  const client = server.client();
  await client.config('SET', 'maxmemory', '1');
  queue.push('parent', { children: [{ queue, value: 'child' }] });
  await expect.poll(() => events.blocked[0]?.reason).toMatch('OOM');
  queue.push('single');
  await client.config('SET', 'maxmemory', '0');
  const seen = [];
  queue.consume(({ data }) => void seen.push(data));
  await queue.onEmpty();
  expect(seen.splice(0).sort()).toEqual(['child', 'parent', 'single']);

  // In some releases, BullMQ's flows say nothing of a command that fails like this.
  const counter = queue.bullmq.toKey('id');
  await client.set(counter, 'no number');
  queue.push('parent', { children: [{ queue, value: 'child' }] });
  await expect.poll(() => events.blocked.at(-1).reason).toMatch(/did not store|not an integer/);
  await client.del(counter);
  await queue.onEmpty();
  expect(seen).toEqual(['child', 'parent']);
});

test('a process that has never reached Redis ends when its store closes', async () => {
  const server = await ownRedis();
  await server.kill();
  const source = `
    import { Queue } from 'bullmq';
    import { open } from 'spillway';
    import { distributed } from 'spillway/bullmq';
    const { path, connection } = JSON.parse(process.env.INPUT);
    const store = await open({ path });
    const queue = distributed(store, new Queue('jobs', { connection }));
    queue.consume(() => {});
    const asked = queue.request(1).catch(({ code }) => code);
    await new Promise((resolve) => store.on('error', resolve));
    console.log((await store.close({ timeoutMs: 0 })).remaining, await asked);
  `;
  const script = startScript(source, { path: tempFolder(), connection: { host: server.host, port: server.port } });
  expect([await script.ended, script.lines, script.stderr]).toEqual([{ code: 0, signal: null }, ['1 ERR_CLOSED'], '']);
});
