import { randomBytes } from 'node:crypto';
import { connect } from 'node:net';
import { Kafka, logLevel, Partitioners } from 'kafkajs';
import { createErrorFromCode } from 'kafkajs/src/protocol/error.js';
import { kafka } from 'spillway/kafka';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { batchesTo } from '../support/batches.js';
import { message, numbered } from '../support/hand-made.js';
import { recordsIn, startMockKafka } from '../support/kafka.js';
import { openStore, range } from '../support/store.js';

const mock = await startMockKafka(3);
afterAll(() => mock.dispose());
const real = process.env.KAFKA_BROKERS?.split(',');

const isProduce = (request) => request.readInt16BE(4) === 0;
const newTopic = () => `spillway-test-${randomBytes(6).toString('hex')}`;
const valuesIn = async (brokers, topic) => (await recordsIn(brokers, topic)).map(({ payload }) => JSON.parse(payload));
const sorted = (numbers) => numbers.toSorted((a, b) => a - b);

/** `cuts` is asked about each request, and says whether the connection breaks in its place. */
function clientOf(brokers, cuts = () => false) {
  const sockets = new Set();
  const client = new Kafka({
    brokers,
    logLevel: logLevel.NOTHING,
    retry: { initialRetryTime: 20 },
    socketFactory({ host, port, onConnect }) {
      const socket = connect({ host, port }, onConnect).on('close', () => sockets.delete(socket));
      const write = socket.write.bind(socket);
      socket.write = (request) => (cuts(request, port) ? socket.destroy(new Error('cut')) : write(request));
      sockets.add(socket);
      return socket;
    },
  });
  const producer = (settings) => client.producer({ createPartitioner: Partitioners.DefaultPartitioner, ...settings });
  return { client, producer, sockets };
}

describe.each([['the mock', mock.brokers], ...(real ? [['KAFKA_BROKERS', real]] : [])])('on %s', (_, brokers) => {
  async function makeTopic() {
    const topic = newTopic();
    if (brokers !== real) return topic;
    const admin = clientOf(brokers).client.admin();
    await admin.createTopics({ topics: [{ topic, numPartitions: 4 }] });
    onTestFinished(() => admin.deleteTopics({ topics: [topic] }).finally(() => admin.disconnect()));
    return topic;
  }

  test('a record has the key, the id, the name and the headers, and each key keeps its order', async () => {
    const topic = await makeTopic();
    const { store } = await openStore();
    const queue = store.queue('q');
    const headers = { 'naïve\r\n': 'é😀\r\nx: y', count: 0, 'message-id': 'forged' };
    const id = queue.push(0, { name: 'first', headers });
    queue.pushMany(range(2999, 1));
    const destination = kafka({ producer: clientOf(brokers).producer, topic, key: ({ data }) => `k${data % 3}` });
    queue.forward(destination, { initialPerSecond: Infinity });
    await queue.onEmpty();
    const records = await recordsIn(brokers, topic);
    for (const rest of range(3)) {
      const values = records.filter(({ key }) => key === `k${rest}`).map(({ payload }) => Number(payload));
      expect(values).toEqual(range(1000).map((n) => 3 * n + rest));
    }
    const expected = ['naïve\r\n', 'é😀\r\nx: y', 'count', '0', 'message-id', id, 'message-name', 'first'];
    expect(records.find(({ payload }) => payload === '0').headers).toEqual(expected);
  });
});

test('nothing is lost when one broker of several fails, also if the producer has retries of its own', async () => {
  const { store } = await openStore();
  // The mock picks leaders at random, and the loss needs two.
  for (const topic of range(3).map(newTopic)) {
    let produceCount = 0;
    const { producer } = clientOf(mock.brokers, (request) => isProduce(request) && ++produceCount === 2);
    const queue = store.queue(topic);
    queue.pushMany(range(41));
    queue.forward(kafka({ producer: () => producer({ retry: { initialRetryTime: 200 } }), topic }));
    await queue.onEmpty();
    expect(sorted([...new Set(await valuesIn(mock.brokers, topic))])).toEqual(range(41));
  }
});

test('a first broker that is down is passed over', async () => {
  const [topic, first] = [newTopic(), await startMockKafka()];
  await first.dispose();
  await batchesTo(kafka({ producer: clientOf([...first.brokers, ...mock.brokers]).producer, topic })).send([
    message(1),
  ]);
  expect(await valuesIn(mock.brokers, topic)).toEqual([1]);
});

test('a request asks for all replicas', async () => {
  const asked = [];
  const { producer } = clientOf(mock.brokers, (request) => {
    // After the header, which ends with the client's name, and an absent transactional id.
    if (isProduce(request)) asked.push(request.readInt16BE(14 + request.readInt16BE(12) + 2));
    return false;
  });
  await batchesTo(kafka({ producer, topic: newTopic() })).send([message(1)]);
  expect(asked).toEqual([-1]);
});

test('a group is the key, unless there is a function for that', async () => {
  const { store } = await openStore();
  for (const [key, expected] of [
    [undefined, 'customer 7'],
    [() => undefined, null],
  ]) {
    const topic = newTopic();
    store.queue(topic).push(1, { group: 'customer 7' });
    store.queue(topic).forward(kafka({ producer: clientOf(mock.brokers).producer, topic, key }));
    await store.queue(topic).onEmpty();
    expect(await recordsIn(mock.brokers, topic)).toMatchObject([{ key: expected }]);
  }
});

test("settings that the client refuses block, with its reason, and the function's own error is not shown", async () => {
  const { producer } = clientOf(mock.brokers);
  const failureWith = (make) => batchesTo(kafka({ producer: make, topic: 't' })).fail([message(1)]);
  expect(await failureWith((settings) => producer({ ...settings, idempotent: true }))).toMatchObject({
    code: 'ERR_BLOCKED',
    message: expect.stringMatching(/Idempotent producer must allow retries.*leave out idempotent/),
  });
  expect(await failureWith(() => Promise.reject(new Error('s3cret')))).toMatchObject({
    code: 'ERR_UNREACHABLE',
    message: expect.not.stringContaining('s3cret'),
  });
});

test('a key that UTF-8 would alter is named', async () => {
  const { fail } = batchesTo(kafka({ producer: clientOf(mock.brokers).producer, topic: 't', key: ({ data }) => data }));
  const batch = [message('whole 😀'), message('half \ud83d')];
  expect(await fail(batch)).toMatchObject({ code: 'ERR_REJECTED', ids: [batch[1].id] });
});

test('the sockets close with the destination', async () => {
  const { producer, sockets } = clientOf(mock.brokers);
  const destination = kafka({ producer, topic: newTopic() });
  await batchesTo(destination).send(numbered(0, 8));
  expect(sockets.size).toBeGreaterThan(0);
  await destination.close();
  await expect.poll(() => sockets.size, { timeout: 3000 }).toBe(0);
});

/** The mock refuses nothing, so these producers do it in its place, with the client's own errors. */
describe('a refusal', () => {
  function refusing(codeFor) {
    const { producer } = clientOf(mock.brokers);
    const uses = [];
    const make = (settings) => {
      const inner = producer(settings);
      const use = { settings, sendsAfterFailure: undefined };
      uses.push(use);
      return {
        ...inner,
        async send(request) {
          use.fields = Object.keys(request);
          if (use.sendsAfterFailure !== undefined) use.sendsAfterFailure++;
          const code = codeFor(request.messages);
          if (!code) return inner.send(request);
          use.sendsAfterFailure ??= 0;
          throw createErrorFromCode(code);
        },
      };
    };
    return { producer: make, uses };
  }
  const bytesIn = (records) => records.reduce((sum, { value }) => sum + value.length, 0);

  test.each([
    ['too large', (records) => bytesIn(records) > 20_000 && 10, /max.message.bytes/],
    ['invalid', (records) => records.some(({ value }) => value.length > 20_000) && 87, /invalid/],
  ])('of a record as %s makes one dead letter, and the producer is not used again', async (_, codeFor, reason) => {
    const topic = newTopic();
    const { producer, uses } = refusing(codeFor);
    const { store } = await openStore();
    const queue = store.queue('q');
    const texts = range(100).map((n) => String(n).padEnd(1000));
    queue.pushMany(texts.slice(0, 50));
    const id = queue.push('x'.repeat(30_000));
    queue.pushMany(texts.slice(50));
    queue.forward(kafka({ producer, topic, key: () => 'k' }));
    await queue.onEmpty();
    expect(await queue.deadLetters()).toMatchObject([{ id, error: { message: expect.stringMatching(reason) } }]);
    expect(await valuesIn(mock.brokers, topic)).toEqual(texts);
    expect(uses.filter(({ sendsAfterFailure }) => sendsAfterFailure > 0)).toEqual([]);
    // Confluent's client throws if a request has `acks`.
    expect(uses[0]).toMatchObject({
      fields: ['topic', 'messages'],
      settings: { acks: -1, allowAutoTopicCreation: false },
      sendsAfterFailure: 0,
    });
  });

  test.each([
    [3, 'ERR_BLOCKED'],
    [29, 'ERR_BLOCKED'],
    [58, 'ERR_BLOCKED'],
    [6, 'ERR_UNREACHABLE'],
    [19, 'ERR_UNREACHABLE'],
  ])('with code %i is %s', async (answer, code) => {
    const { fail } = batchesTo(kafka({ producer: refusing(() => answer).producer, topic: 't' }));
    expect(await fail(numbered(0, 2))).toMatchObject({ code });
  });

  test.each([
    [{ name: 'KafkaJSProtocolError', type: 'ERR_MSG_SIZE_TOO_LARGE', code: 10 }, 'ERR_REJECTED'],
    [{ name: 'KafkaJSProtocolError', type: 'ERR_INVALID_RECORD', code: 87 }, 'ERR_REJECTED'],
    [{ message: 'Broker: Message size too large', code: 10 }, 'ERR_REJECTED'],
    [{ name: 'KafkaJSError', type: 'ERR__INVALID_ARG', code: -186 }, 'ERR_BLOCKED'],
    [{ message: '`retries` must be set >= 1 when `enable.idempotence` is true' }, 'ERR_BLOCKED'],
    [{ name: 'KafkaJSError', type: 'ERR__MSG_TIMED_OUT', code: -192 }, 'ERR_UNREACHABLE'],
  ])("in the form of Confluent's client, %j, is %s", async (fields, code) => {
    const send = () => Promise.reject(Object.assign(new Error('refused'), fields));
    const producer = () => ({ async connect() {}, async disconnect() {}, send });
    expect(await batchesTo(kafka({ producer, topic: 't' })).fail([message(1)])).toMatchObject({ code });
  });

  test('blocks if the function then returns the same producer', async () => {
    const shared = refusing(() => 6).producer();
    const { fail } = batchesTo(kafka({ producer: () => shared, topic: 't' }));
    await fail(numbered(0, 1));
    expect(await fail(numbered(0, 1))).toMatchObject({
      code: 'ERR_BLOCKED',
      message: expect.stringContaining('new producer'),
    });
  });
});
