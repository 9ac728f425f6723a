import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { Queue } from 'bullmq';
import { recordingDestination } from 'spillway/testing';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { startBeanstalkd } from '../support/beanstalkd.js';
import { reserveRedis, startRedis } from '../support/redis.js';
import { ROOT } from '../support/run.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { abandoned, bury, spillway, spillwayJson, start, tempFile } from './support.js';

const server = await startRedis({ persist: false });
const redis = server.client();
afterAll(() => server.dispose());

const holding = (count) => abandoned((store) => store.queue('q').pushMany(range(count)));
const strings = (count) => range(count).map(String);
const to = (key, url = server.url) => ['q', '--to', url, '--rpush', key];

test('an abandoned folder drains in order, with a bar on a terminal', async () => {
  const path = await holding(3000);
  const drain = start(['drain', path, ...to('all')], { terminal: true });
  expect(await drain.ended).toBe(0);
  expect(drain.stdout).toMatch(/█{20} 3,000 sent, 0 left[\s\S]*q: sent 3,000 messages; none remain/);
  expect(await redis.lrange('all', 0, -1)).toEqual(strings(3000));
});

test('each kind of target gets the messages', async () => {
  const beanstalkd = await startBeanstalkd();
  const bull = new Queue('jobs', { connection: { url: server.url }, prefix: 'app' });
  onTestFinished(() => Promise.all([bull.close(), beanstalkd.dispose()]));
  const drain = async (url, ...flags) =>
    expect(await spillwayJson(['drain', await holding(3), 'q', ...flags], { env: { SPILLWAY_TO: url } })).toMatchObject(
      {
        code: 0,
        queues: { q: { delivered: 3 } },
      },
    );
  await drain(server.url, '--lpush', 'left');
  await drain(server.url, '--stream', 'stream');
  await drain(server.url, '--bullmq', 'jobs', '--prefix', 'app');
  await drain(beanstalkd.url, '--tube', 'tube');
  expect(await redis.lrange('left', 0, -1)).toEqual(['2', '1', '0']);
  expect(await redis.xlen('stream')).toBe(3);
  expect(await bull.getWaitingCount()).toBe(3);
});

test('delayed messages, dead letters and other queues are not passed over in silence', async () => {
  const path = await abandoned(async (store) => {
    await bury(store.queue('q'), ['dead']);
    store.queue('q').push('later', { delayMs: 3_600_000 });
    store.queue('other').push(1);
  });
  const first = await spillway(['drain', path, ...to('rest')]);
  expect(first).toMatchObject({ code: 3, stdout: expect.stringMatching(/1 delayed.*\n.*1 dead/) });
  expect(first.stderr).toContain('Other queues in this store hold 1 message');
  await spillway(['dead', path, 'q', '--retry-all']);
  expect(await spillway(['drain', path, ...to('rest'), '--promote-delayed'])).toMatchObject({ code: 0 });
  expect(await redis.lrange('rest', 0, -1)).toEqual(['"dead"', '"later"']);
});

test('it gives up on a broker that is down or blocked, keeps everything, and shows no password', async () => {
  const down = await reserveRedis();
  onTestFinished(() => down.dispose());
  await redis.set('string', 'x');
  const path = await holding(5);
  for (const [target, reason] of [
    [to('k', down.url.replace('//', '//:hunter2@')), /down: .*ECONNREFUSED/],
    [to('string'), /blocked: .*WRONGTYPE/],
  ]) {
    const { code, stdout, stderr } = await spillway(['drain', path, ...target, '--give-up-ms', '200']);
    expect([code, stdout]).toEqual([3, expect.stringMatching(reason)]);
    expect(stdout).toContain('5 still waiting');
    expect(stdout + stderr).not.toContain('hunter2');
  }
});

test.each(['SIGINT', 'SIGKILL'])('after %s a second run sends the rest, and nothing twice', async (signal) => {
  const path = await holding(2000);
  const drain = start(['drain', path, ...to(signal), '--max-per-second', '200']);
  await expect.poll(() => redis.llen(signal)).toBeGreaterThan(0);
  drain.child.kill(signal);
  expect(await drain.ended).toBe(signal === 'SIGINT' ? 3 : null);
  expect(await spillway(['drain', path, ...to(signal)])).toMatchObject({ code: 0, stderr: '' });
  expect(await redis.lrange(signal, 0, -1)).toEqual(strings(2000));
});

test('a queue that is paused, consumed or forwarded by the application is refused', async () => {
  const { store, path } = await openStore();
  const queue = store.queue('q');
  const refusal = async () => (await spillway(['drain', path, ...to('never')])).stderr;
  await queue.pause();
  expect(await refusal()).toContain('spillway resume');
  await queue.resume();
  const consumer = queue.consume(() => {});
  expect(await refusal()).toContain('Stop the consumer');
  await consumer.close();
  queue.forward(recordingDestination());
  expect(await refusal()).toContain('Another process forwards q');
});

test('a config module routes several queues', async () => {
  const path = await abandoned((store) => ['a', 'b'].map((name) => store.queue(name).push({ name })));
  const config = tempFile(
    `import { redisList } from '${pathToFileURL(join(ROOT, 'dist/destinations/redis/index.js'))}';
    const list = (key, encode) => redisList({ url: '${server.url}', key, command: 'RPUSH', encode });
    setInterval(() => {}, 1000);
    export default { a: list('a'), b: { destination: list('b', ({ data }) => data.name), batchSize: 1 } };`,
    'drain.mjs',
  );
  expect(await spillwayJson(['drain', path, '--config', config])).toMatchObject({ code: 0, remaining: 0 });
  expect([await redis.lpop('a'), await redis.lpop('b')]).toEqual(['{"name":"a"}', 'b']);
  const wrong = await spillwayJson(['drain', path, '--config', tempFile('export default { a: 1 }', 'drain.mjs')]);
  expect(wrong).toMatchObject({ code: 1, error: { code: 'ERR_CONFIG' } });
});

test('--follow is a sidecar: it starts before the application, outlasts an outage, and ends on SIGTERM', async () => {
  const flaky = await reserveRedis();
  onTestFinished(() => flaky.dispose());
  const path = tempFolder();
  const sidecar = start(['drain', path, ...to('k', flaky.url), '--follow', '--create']);
  await expect.poll(() => sidecar.stderr).toContain('Forwarding q');
  const { store } = await openStore({ path });
  store.queue('q').pushMany(range(10));
  await expect.poll(() => sidecar.stderr).toContain('q is down');
  await flaky.start();
  await store.queue('q').onEmpty();
  sidecar.child.kill('SIGTERM');
  expect(await sidecar.ended).toBe(0);
  expect(await flaky.client().lrange('k', 0, -1)).toEqual(strings(10));
  store.queue('q').push('the application goes on');
  expect(await statsOf(store, 'q')).toMatchObject({ waiting: 1 });
});

test('it gives up on a parent whose children nobody runs', async () => {
  const children = [{ queue: 'chunks', value: 1 }];
  const path = await abandoned((store) => {
    store.queue('q').push('parent', { children });
    store.queue('q').push('plain');
  });
  expect(await spillwayJson(['drain', path, ...to('parents'), '--give-up-ms', '0'])).toMatchObject({
    code: 3,
    queues: { q: { delivered: 1, waiting: 1, trouble: expect.stringMatching(/children/) } },
  });
});
