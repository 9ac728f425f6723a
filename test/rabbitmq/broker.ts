import { afterAll, afterEach, beforeAll, onTestFinished } from 'vitest';
import { startProxy } from '../support/proxy.js';
import { reserveRabbit } from '../support/rabbitmq.js';

export const MAX_MESSAGE_BYTES = 200_000;

/** One server for a whole test file, and helpers that look at it from outside. */
export async function sharedBroker(config = []) {
  const server = await reserveRabbit({ config: [`max_message_size = ${MAX_MESSAGE_BYTES}`, ...config] });
  let channel = null;
  let named = 0;
  beforeAll(() => server.start());
  afterEach(() => server.closeClients());
  afterAll(() => server.dispose());

  async function admin() {
    channel ??= server.channel().then((opened) => opened.on('close', () => (channel = null)));
    return channel;
  }

  const newName = () => `test-${++named}`;

  async function newQueue(options, name = newName()) {
    await (await admin()).assertQueue(name, options);
    return name;
  }

  /** A direct exchange, with a queue bound for each routing key in `queues`. */
  async function newExchange(queues, type = 'direct') {
    const name = newName();
    await (await admin()).assertExchange(name, type);
    for (const [key, queue] of Object.entries(queues)) await (await admin()).bindQueue(queue, name, key);
    return name;
  }

  const depth = async (queue) => (await (await admin()).checkQueue(queue)).messageCount;

  /** Empties the queue. */
  async function take(queue) {
    const taken = [];
    const from = await admin();
    for (let next = await from.get(queue, { noAck: true }); next; next = await from.get(queue, { noAck: true })) {
      taken.push(next);
    }
    return taken;
  }

  const takeValues = async (queue) => (await take(queue)).map(({ content }) => JSON.parse(content));

  /** An array that fills as messages arrive. */
  async function watch(queue) {
    const arrived = [];
    const note = (delivery) => arrived.push({ ...delivery, value: JSON.parse(delivery.content), at: Date.now() });
    await (await admin()).consume(queue, note, { noAck: true });
    return arrived;
  }

  async function newProxy() {
    const proxy = await startProxy(server.port);
    onTestFinished(() => proxy.close());
    return Object.assign(proxy, { url: server.urlAt(proxy.port) });
  }

  /** Raises a real memory alarm, and returns the function that ends it. */
  async function raiseAlarm() {
    const end = () => server.control('set_vm_memory_high_watermark', '0.4');
    await server.control('set_vm_memory_high_watermark', '0');
    onTestFinished(({ task }) => (task.result?.state === 'fail' ? end() : undefined));
    return end;
  }

  return { server, admin, newName, newQueue, newExchange, depth, take, takeValues, watch, newProxy, raiseAlarm };
}
