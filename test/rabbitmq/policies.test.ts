import { setTimeout as sleep } from 'node:timers/promises';
import { rabbitmq } from 'spillway/rabbitmq';
import { expect, onTestFinished, test } from 'vitest';
import { delayQueueFor } from '../../dist/destinations/rabbitmq/delay-queues.js';
import { failureOf, idsOf, message, send } from '../support/hand-made.js';
import { range } from '../support/store.js';
import { sharedBroker } from './broker.js';

const { server, admin, newQueue, newExchange, depth, watch, newProxy } = await sharedBroker();

function delaying(options) {
  const created = rabbitmq({ url: server.url, delay: 'ttl', ...options });
  onTestFinished(() => created.close());
  return created;
}

/** For the delay queues of one target, as an operator's `.*` would be for all. */
async function setPolicy(target, definition, appliesTo = 'queues') {
  const pattern = `^spillway\\.delay\\..*\\.${target}$`;
  await server.control('set_policy', target, pattern, JSON.stringify(definition), '--apply-to', appliesTo);
}

const delayed = (count, delayMs) => range(count).map((n) => message(n, { delayMs }));
const valuesOf = (arrived) => arrived.map(({ value }) => value).sort();
const TO_FAILURES = { 'dead-letter-exchange': 'amq.fanout', 'dead-letter-routing-key': 'failed' };

async function expectOnTime(arrived, messages) {
  await expect.poll(() => valuesOf(arrived), { timeout: 30_000 }).toEqual(range(messages.length));
  for (const { at, value } of arrived) expect(at).toBeGreaterThanOrEqual(messages[value].dueAt);
}

test("a policy's dead-letter settings do not divert messages, also if it comes while they wait", async () => {
  const queue = await newQueue();
  const arrived = await watch(queue);
  const messages = delayed(5, 3000);
  await send(delaying({ queue }), messages);
  await setPolicy(queue, { ...TO_FAILURES, 'dead-letter-strategy': 'at-most-once' });
  await expectOnTime(arrived, messages);
});

test.each([
  ['one routing key', () => 'even', 'even'],
  ['a key for each message', (n) => (n % 2 ? 'odd' : 'even'), ({ data }) => (data % 2 ? 'odd' : 'even')],
])('under that policy, an exchange gets each message with its own key: %s', async (_, keyOf, routingKey) => {
  const queue = await newQueue();
  const exchange = await newExchange({ even: queue, odd: queue });
  await setPolicy(exchange, TO_FAILURES);
  const arrived = await watch(queue);
  const messages = delayed(5, 1000);
  await send(delaying({ exchange, routingKey }), messages);
  await expectOnTime(arrived, messages);
  for (const { value, fields } of arrived) expect(fields.routingKey).toBe(keyOf(value));
});

test('with no such policy, all routing keys share a delay queue', async () => {
  const exchange = await newExchange({});
  await send(delaying({ exchange, routingKey: ({ id }) => id }), delayed(50, 3_600_000));
  await expect.poll(() => depth(delayQueueFor({ exchange }, 3_670_016).name)).toBe(50);
});

test('CC keys survive the delay, and block where a policy would drop them', async () => {
  const [main, copy, ruled] = [await newQueue(), await newQueue(), await newQueue()];
  const properties = () => ({ CC: [copy] });
  await send(delaying({ queue: main, properties }), delayed(1, 500));
  await expect.poll(async () => [await depth(main), await depth(copy)]).toEqual([1, 1]);
  await setPolicy(ruled, TO_FAILURES);
  const error = await failureOf(send(delaying({ queue: ruled, properties }), delayed(1, 5000)));
  expect(error).toMatchObject({ code: 'ERR_BLOCKED', delivered: [], message: expect.stringContaining('Exempt') });
});

test('under expires, a queue lives while it holds messages, also after a cut with nothing more to send', async () => {
  const queue = await newQueue();
  await setPolicy(queue, { expires: 7000, 'delivery-limit': 2 });
  const proxy = await newProxy();
  const arrived = await watch(queue);
  const messages = delayed(5, 17_000);
  await send(delaying({ url: proxy.url, queue }), messages);
  proxy.cut();
  await sleep(messages[0].dueAt - Date.now());
  await expectOnTime(arrived, messages);
});

test('close ends a renewal that a silent broker holds up', async () => {
  const proxy = await newProxy();
  const to = delaying({ url: proxy.url, queue: await newQueue() });
  await send(to, delayed(1, 3_600_000));
  // On a connection that it has used before, a renewal may have nothing to say.
  proxy.cut();
  proxy.swallowReplies();
  await expect.poll(() => proxy.swallowed, { timeout: 20_000 }).toBeGreaterThan(0);
  await to.close();
  await expect.poll(() => proxy.openConnections, { timeout: 5000 }).toBe(0);
});

test('under max-length, what does not fit is kept here and none comes early', async () => {
  const queue = await newQueue();
  await setPolicy(queue, { 'max-length': 2 });
  const arrived = await watch(queue);
  const to = delaying({ queue });
  const messages = delayed(8, 2000);
  let left = messages;
  // One at a time, since a quorum queue takes a whole burst before it starts to refuse.
  for (; left.length > 0; await sleep(50)) {
    const { delivered } = await send(to, [left[0]]).then(() => ({ delivered: idsOf([left[0]]) }), Object);
    left = left.slice(delivered.length);
  }
  await expectOnTime(arrived, messages);
});

test('an alternate exchange from a policy does not swallow messages for a deleted delay queue', async () => {
  const [queue, unrouted] = [await newQueue(), await newQueue()];
  await setPolicy(queue, { 'alternate-exchange': await newExchange({ '': unrouted }, 'fanout') }, 'exchanges');
  const to = delaying({ queue });
  const { name } = delayQueueFor({ queue }, 3_670_016, queue);
  await send(to, delayed(1, 3_600_000));
  await (await admin()).deleteQueue(name);
  await send(to, delayed(1, 3_600_000));
  await expect.poll(async () => [await depth(name), await depth(unrouted)]).toEqual([1, 0]);
});

test('the documented policy exempts the delay queues from what no argument overrides', async () => {
  const queue = await newQueue();
  await setPolicy(queue, { 'message-ttl': 100, 'max-length': 1, overflow: 'drop-head' });
  const exempt = ['spillway-delay', '^spillway\\.delay\\.', '{"overflow":"reject-publish"}'];
  await server.control('set_policy', ...exempt, '--priority', '1000', '--apply-to', 'queues');
  onTestFinished(() => server.control('clear_policy', exempt[0]));
  const arrived = await watch(queue);
  const messages = delayed(5, 1500);
  await send(delaying({ queue }), messages);
  await expectOnTime(arrived, messages);
});
