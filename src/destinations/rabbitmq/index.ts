/**
 * The RabbitMQ destination. A message counts as delivered once it is acked and was not returned.
 * It connects on first use, holds one connection, and leaves retries and deadlines to the forwarder.
 */
import pLimit from 'p-limit';
import type { Message } from '../../base/message.js';
import type { Destination, SendContext } from '../contract.js';
import { Batch, toSendError } from './batch.js';
import { classify, type Failure } from './failures.js';
import { Link } from './link.js';
import type { Nacks } from './nacks.js';
import { checkRabbitmqOptions, type RabbitmqOptions } from './options.js';

export type { RabbitmqConnection } from './address.js';
export type { RabbitmqOptions } from './options.js';

const BATCH_SIZE = 2500;
const ABANDONED: Failure = { kind: 'unreachable', reason: 'The wait for RabbitMQ was given up.' };

export function rabbitmq<T = unknown>(given: RabbitmqOptions<T>): Destination<T> {
  checkRabbitmqOptions(given);
  const options = { ...given };
  const depthQueue = options.queue ?? options.depthQueue;
  // Several forwarders may share a destination. They take turns, or one's bad message could be blamed on another's.
  const inTurn = pLimit(1);
  let current: Link | undefined;
  let nacks: Nacks = new Map();

  function useLink<R>(signal: AbortSignal, work: (link: Link) => Promise<R>, explain: (failure: Failure) => Error) {
    return inTurn(async () => {
      if (signal.aborted) throw explain(ABANDONED);
      if (!current || current.failure) current = new Link(options);
      const link = current;
      const abandon = (): void => void link.fail(ABANDONED);
      signal.addEventListener('abort', abandon);
      try {
        await link.open();
        return await work(link);
      } catch (error) {
        throw explain(link.fail(classify(error)));
      } finally {
        link.watch(undefined);
        signal.removeEventListener('abort', abandon);
      }
    });
  }

  async function send(messages: readonly Message<T>[], context: SendContext): Promise<void> {
    const batch = new Batch(nacks);
    const publish = (link: Link): Promise<void> => {
      link.watch(context);
      return batch.publish(messages, options, link);
    };
    await useLink(context.signal, publish, (failure) => batch.interrupted(failure));
    nacks = batch.nacks;
    const refusal = batch.verdict();
    if (refusal) throw refusal;
  }

  return {
    send,
    depth: depthQueue ? ({ signal }) => useLink(signal, (link) => link.depth(depthQueue), toSendError) : undefined,
    close: () => current?.close(),
    sendEarly: options.delay === 'ttl' || options.delay === 'plugin',
    batchSize: BATCH_SIZE,
  };
}
