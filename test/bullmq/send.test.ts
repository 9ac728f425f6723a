import { inspect } from 'node:util';
import { bullmq } from 'spillway/bullmq';
import { expect, test } from 'vitest';
import { downRedis, isBatch, proxyTo, sender, upRedis } from '../redis/support.js';
import { failureOf, message } from '../support/hand-made.js';
import { range } from '../support/store.js';
import { queueOn, waitingData, workOn } from './support.js';

const wholeJob = (data, opts) => message({ name: 'whole', data, opts }, { headers: { bullmq: 'job' } });

test('a Worker gets each message with its id, name and value, in order of priority', async () => {
  const server = await upRedis();
  const destination = bullmq(queueOn(server));
  const messages = [
    message('last', { priority: 127 }),
    message('third', { priority: 1, name: 'welcome' }),
    message({ first: 'é' }, { priority: -5 }),
    message(null),
  ];
  await sender(destination)(messages);
  expect(await destination.depth({ signal: new AbortController().signal })).toBe(4);
  const jobs = workOn(server);
  const expected = [2, 3, 1, 0]
    .map((index) => messages[index])
    .map(({ id, data, name }) => [id, data, name ?? 'emails']);
  await expect.poll(() => jobs.map(({ id, data, name }) => [id, data, name])).toEqual(expected);
});

test("a delay, the queue's default one too, counts from the push", async () => {
  const queue = queueOn(await upRedis(), { defaultJobOptions: { delay: 500_000 } });
  const enqueuedAt = Date.now() - 100_000;
  const messages = [300_000, 0, 50_000].map((delay) => message(0, { enqueuedAt, dueAt: enqueuedAt + delay }));
  await sender(bullmq(queue))(messages);
  const [own, byDefault, overdue] = await Promise.all(messages.map(({ id }) => queue.getJob(id)));
  for (const [job, delay] of [
    [own, 300_000],
    [byDefault, 500_000],
  ]) {
    expect(job.timestamp + job.delay - enqueuedAt).toBeGreaterThanOrEqual(delay);
    expect(job.timestamp + job.delay - enqueuedAt).toBeLessThan(delay + 30_000);
  }
  expect(await overdue.getState()).toBe('waiting');
});

test('names the messages that BullMQ could not take, and adds none of the batch', async () => {
  const queue = queueOn(await upRedis(), { defaultJobOptions: { sizeLimit: 100 } });
  const encode = ({ data }) => (data === 1 ? 1n : data === 2 ? JSON.parse('{') : data);
  const bad = [message(1), message(2), message('x'.repeat(100)), wholeJob(0, { jobId: 'meta' })];
  const error = await failureOf(sender(bullmq(queue, { encode }))([message(0), ...bad]));
  expect(error).toMatchObject({ code: 'ERR_REJECTED', ids: bad.map(({ id }) => id) });
  expect(await queue.count()).toBe(0);
});

test('what JSON would alter is named, from any codec and from encode', async () => {
  const queue = queueOn(await upRedis());
  const values = [{ v: Number.NaN }, Buffer.from('a'), new Map([[1, 2]])];
  const packed = values.map((data) => message(data, { codec: 'msgpack' }));
  const plain = range(values.length).map((index) => message(index));
  for (const [bad, encode] of [[packed], [plain, ({ data }) => values[data]]]) {
    expect(await failureOf(sender(bullmq(queue, { encode }))(bad))).toMatchObject({
      ids: bad.map(({ id }) => id),
      message: expect.stringContaining('JSON has no form'),
    });
  }
});

test('encode may reuse its result', async () => {
  const queue = queueOn(await upRedis());
  const scratch = {};
  await sender(bullmq(queue, { encode: ({ data }) => Object.assign(scratch, { data }) }))([message(1), message(2)]);
  expect(await waitingData(queue)).toEqual([{ data: 1 }, { data: 2 }]);
});

test('a job whose parent is missing is rejected, though addBulk resolves', async () => {
  const queue = queueOn(await upRedis());
  const messages = [message(1), wholeJob(2, { parent: { id: 'gone', queue: queue.qualifiedName } }), message(3)];
  const error = await failureOf(sender(bullmq(queue))(messages));
  expect(error).toMatchObject({ ids: [messages[1].id], delivered: [messages[0].id, messages[2].id] });
  expect(await waitingData(queue)).toEqual([1, 3]);
});

test.each(['from the start', 'later'])('tries while Redis is down %s add nothing, then or later', async (when) => {
  const server = await downRedis();
  const queue = queueOn(server);
  const send = sender(bullmq(queue));
  if (when === 'later') {
    await server.start();
    const client = await (queue.backend ?? queue).client;
    await server.kill();
    await expect.poll(() => client.status).not.toBe('ready');
  }
  for (const value of range(5)) expect((await failureOf(send([value]))).code).toBe('ERR_UNREACHABLE');
  await server.start();
  await expect.poll(() => send([5])).toBeUndefined();
  expect(await waitingData(queue)).toEqual([5]);
});

test('a lost reply adds no second job', async () => {
  const server = await upRedis();
  const proxy = await proxyTo(server);
  const queue = queueOn(proxy, { connection: { autoResendUnfulfilledCommands: false } });
  const send = sender(bullmq(queue));
  const messages = [message(1), message(2)];
  proxy.cutReplyTo(isBatch);
  await failureOf(send(messages));
  proxy.restore();
  await expect.poll(() => send(messages)).toBeUndefined();
  expect(proxy.swallowed).toBeGreaterThan(0);
  expect(await waitingData(queue)).toEqual([1, 2]);
});

/** Pointing `front` at the server gives new connections a way round the stall. */
async function stallAfterOneJob() {
  const server = await upRedis();
  const stalling = await proxyTo(server);
  const front = await proxyTo(stalling);
  const queue = queueOn(front, { connection: { disconnectTimeout: 50 } });
  const send = sender(bullmq(queue));
  await send([1]);
  stalling.stall();
  return { server, stalling, front, queue, send };
}

test('a stalled socket is replaced, and the call that was given up is not made twice', async () => {
  const { server, front, queue, send } = await stallAfterOneJob();
  front.targetPort = server.port;
  const batch = [message(2)];
  expect((await failureOf(send(batch, { signal: AbortSignal.timeout(100) }))).code).toBe('ERR_UNREACHABLE');
  await expect.poll(() => send(batch)).toBeUndefined();
  expect(await waitingData(queue)).toEqual([1, 2]);
  expect(await server.client().get('bull:emails:id'), 'adds so far').toBe('2');
});

test('a socket that stalls in its handshake is replaced', async () => {
  const { server, stalling, front, queue, send } = await stallAfterOneJob();
  front.cut();
  await expect.poll(() => stalling.accepted).toBe(2);
  front.targetPort = server.port;
  await failureOf(send([2], { signal: AbortSignal.timeout(100) }));
  await expect.poll(() => send([2])).toBeUndefined();
  expect(await waitingData(queue)).toEqual([1, 2]);
});

test('leaves a master that has become read-only', async () => {
  const [demoted, promoted] = [await upRedis(), await upRedis()];
  const proxy = await proxyTo(demoted);
  const queue = queueOn(proxy);
  const send = sender(bullmq(queue));
  await send([0]);
  await demoted.client().replicaof(demoted.host, (await downRedis()).port);
  proxy.targetPort = promoted.port;
  expect((await failureOf(send([1]))).message).toMatch(/READONLY/);
  await expect.poll(() => send([1])).toBeUndefined();
  expect(await waitingData(queue)).toEqual([1]);
});

test.each(['same', 'next'])('a job that Redis stored but did not list is added by the %s process', async (which) => {
  const server = await upRedis();
  const queue = queueOn(server);
  const send = sender(bullmq(queue));
  const client = server.client();
  await send([0]);
  await client.set('bull:emails:wait', 'in the way');
  const messages = [message(1), message(2)];
  expect((await failureOf(send(messages))).code).toBe('ERR_BLOCKED');
  await client.del('bull:emails:wait');
  const resend = which === 'same' ? send : sender(bullmq(queue));
  for (const each of messages) await resend([each]);
  expect(await waitingData(queue)).toEqual([1, 2]);
});

test('a wrong password blocks without being shown', async () => {
  const server = await upRedis({ args: ['--requirepass', 'right'] });
  const send = sender(bullmq(queueOn(server, { connection: { password: 'hunter2secret' } })));
  const error = await failureOf(send([1]));
  expect(error.code).toBe('ERR_BLOCKED');
  expect(inspect(error, { depth: null })).not.toContain('hunter2secret');
  await server.client({ password: 'right' }).config('SET', 'requirepass', 'hunter2secret');
  await expect.poll(() => send([1])).toBeUndefined();
});

test('a closed queue blocks, and a bad one is refused', async () => {
  const server = await upRedis();
  const queue = queueOn(server);
  expect(() => bullmq(queueOn(server, { defaultJobOptions: { priority: 0.5 } }))).toThrow(/Priority/);
  const send = sender(bullmq(queue));
  await send([1]);
  await queue.close();
  expect(await failureOf(send([2]))).toMatchObject({ code: 'ERR_BLOCKED', message: expect.stringMatching(/closed/) });
  expect(() => bullmq('emails')).toThrow(/queue must be a BullMQ Queue/);
});
