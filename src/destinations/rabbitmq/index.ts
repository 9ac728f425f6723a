/**
 * The RabbitMQ destination. A message counts as delivered once it is acked and was not returned.
 * It connects on first use, holds one connection, and leaves retries and deadlines to the forwarder.
 */
import pLimit from 'p-limit';
import { clearTimeout, setTimeout } from '../../base/clock.js';
import type { Message } from '../../base/message.js';
import { Connector } from '../connector.js';
import type { Destination, SendContext, SendError } from '../contract.js';
import { type RabbitmqConnection, toAddress } from './address.js';
import { AmqpClient, type ClientOptions } from './client.js';
import { checkRabbitmqOptions, type RabbitmqOptions } from './options.js';
import { Permissions } from './permissions.js';
import { type Memory, Publisher } from './publisher.js';
import { Renewals } from './renewals.js';
import { Routes } from './routes.js';
import { toSendError } from './send-error.js';

export type { RabbitmqConnection } from './address.js';
export type { RabbitmqOptions } from './options.js';

const BATCH_SIZE = 2500;
const RENEW_TIMEOUT_MS = 30_000;

export function rabbitmq<T = unknown>(given: RabbitmqOptions<T>): Destination<T> {
  checkRabbitmqOptions(given);
  const options = { ...given };
  const depthQueue = options.queue ?? options.depthQueue;
  // Several forwarders may share a destination. They take turns, or one's bad message could be blamed on another's.
  const inTurn = pLimit(1);
  const memory: Memory = { nacks: new Map(), routes: new Routes(), permissions: new Permissions() };

  const clientOptions: ClientOptions = {
    ...options,
    permissions: memory.permissions,
    delayQueueNames: new Set(),
    onDelayQueueUsed: (queue) => renewals.extend(queue),
  };
  const connector = new Connector({
    call: 'rabbitmq',
    url: options.url,
    connection: options.connection ?? {},
    toAddress: (connection: RabbitmqConnection | string) => toAddress(options.url, connection),
    connect: (address, lifetime, inContext) => AmqpClient.connect(address, clientOptions, lifetime, inContext),
  });
  // Its time limit starts with its turn, or it would drop the connection of a send that waits out an alarm.
  const renewals = new Renewals((queues, round) =>
    inTurn(() => {
      const timer = setTimeout(() => round.abort(), RENEW_TIMEOUT_MS).unref();
      return connector.use(round.signal, (client) => client.renew(queues)).finally(() => clearTimeout(timer));
    }),
  );

  function use<R>(
    signal: AbortSignal,
    work: (client: AmqpClient) => Promise<R>,
    explain: (error: unknown) => SendError,
  ) {
    return inTurn(() => connector.use(signal, work)).catch((error) => {
      throw explain(error);
    });
  }

  async function send(messages: readonly Message<T>[], context: SendContext): Promise<void> {
    const publisher = new Publisher(memory, options, context);
    const publish = (client: AmqpClient): Promise<void> => {
      client.watch(context);
      return publisher.publish(messages, client).finally(() => client.watch(undefined));
    };
    await use(context.signal, publish, (error) => publisher.interrupted(error));
    const refusal = publisher.verdict();
    if (refusal) throw refusal;
  }

  return connector.guard({
    send,
    depth: depthQueue ? ({ signal }) => use(signal, (client) => client.depth(depthQueue), toSendError) : undefined,
    close: () => renewals.stop(),
    sendEarly: options.delay === 'ttl' || options.delay === 'plugin',
    batchSize: BATCH_SIZE,
  });
}
