/** The Kafka destination. It loads no client: the user's function makes the producer. */
import { addAbortListener } from 'node:events';
import { callable, checkOptions, invalidOption, matching, required } from '../../base/options.js';
import { Connector } from '../connector.js';
import { BlockedError, type Destination, RejectedError } from '../contract.js';
import { idsOf, prepareEach } from '../prepare.js';
import { partsWithin } from '../size-limit.js';
import { forOneTry } from './one-try.js';
import { type KafkaRecord, type RecordOptions, sizeOf, toRecord } from './record.js';
import { refusalOf, settingsRefusalOf, toSendError } from './send-error.js';

export type { KafkaRecord };

/** What is used of a KafkaJS producer. */
export interface KafkaProducer {
  connect(): Promise<unknown>;
  send(request: { topic: string; messages: KafkaRecord[] }): Promise<unknown>;
  disconnect(): Promise<unknown>;
}

export interface KafkaProducerSettings {
  /** False: a mistyped topic must not become a new one that nobody reads. */
  allowAutoTopicCreation: boolean;
  /** -1, all replicas. Confluent's client takes it here, and it is KafkaJS's default for each request. */
  acks: number;
  /** No retries: the forwarder does those. */
  retry: { retries: number };
}

export interface KafkaOptions<T = unknown> extends RecordOptions<T> {
  /** Makes a new producer, for each connection: `(settings) => client.producer(settings)`. */
  producer(settings: KafkaProducerSettings): KafkaProducer | Promise<KafkaProducer>;
  topic: string;
}

/** KafkaJS takes quadratic time to assign records to partitions. */
const BATCH_SIZE = 1000;
/** Half of what a broker takes by default from one request for one partition. */
const REQUEST_BYTES = 2 ** 19;
const ALL_REPLICAS = -1;
/** A producer's sockets cannot be unreferenced, so they are closed after this long without use. */
const IDLE_MS = 5000;

const RULES = {
  producer: required(callable),
  topic: required(matching('1 to 249 letters, digits or . _ -', /^[\w.-]{1,249}$/)),
  key: callable,
  encode: callable,
};

/** Produces a record for each message, at least once. */
export function kafka<T = unknown>(given: KafkaOptions<T>): Destination<T> {
  checkOptions('kafka', given, RULES);
  const options = { ...given };
  const made = new WeakSet<KafkaProducer>();
  let requestBytes = REQUEST_BYTES;

  const connector = new Connector({
    call: 'kafka',
    async connection() {
      try {
        return await options.producer({ allowAutoTopicCreation: false, acks: ALL_REPLICAS, retry: { retries: 0 } });
      } catch (error) {
        // A throw from here is taken for an outage and its text is withheld. One from `toAddress` blocks, and is shown.
        return settingsRefusalOf(error) ?? Promise.reject(error);
      }
    },
    toAddress(producer: KafkaProducer | BlockedError) {
      if (producer instanceof BlockedError) throw producer;
      if (![producer?.connect, producer?.send, producer?.disconnect].every(callable.accepts) || made.has(producer)) {
        throw invalidOption('kafka: producer must return a new producer each time, with connect, send and disconnect.');
      }
      made.add(producer);
      return producer;
    },
    async connect(producer, lifetime) {
      const disconnect = async (): Promise<unknown> => producer.disconnect();
      const letGo = (): void => void (lifetime.signal.aborted && disconnect().catch(() => {}));
      addAbortListener(lifetime.signal, letGo);
      // Again after each call: the client's own retries reconnect a producer that was told to disconnect.
      await producer.connect().finally(letGo);
      return {
        send(records: KafkaRecord[]) {
          // Copies, since Confluent's client alters them, and they may have to be sent again.
          const messages = forOneTry(records.map((record) => ({ ...record })));
          return producer.send({ topic: options.topic, messages }).finally(letGo);
        },
      };
    },
    idleMs: () => IDLE_MS,
  });

  return connector.guard({
    batchSize: BATCH_SIZE,

    async send(messages, context) {
      const records = prepareEach(messages, (message) => toRecord(message, options));
      for (let start = 0; start < records.length; ) {
        const rest = records.slice(start);
        const [[, count]] = partsWithin(requestBytes, rest.length, (index) => sizeOf(rest[index]));
        const part = rest.slice(0, count);
        try {
          // Any failure, a refusal too, ends the producer: an idempotent one may acknowledge its next batch unstored.
          await connector.use(context.signal, (producer) => producer.send(part));
        } catch (error) {
          const refusal = refusalOf(error);
          if (!refusal) throw toSendError(error);
          if (count === 1) throw new RejectedError([messages[start].id], refusal.reason);
          if (!refusal.isSize) throw new RejectedError([], refusal.reason);
          // Kept for later batches, since the partitions that took their share of a refused request get it again.
          requestBytes = part.reduce((sum, record) => sum + sizeOf(record), 0) / 2;
          continue;
        }
        if (count < rest.length) context.confirm(idsOf(messages.slice(start, start + count)));
        start += count;
      }
    },
  });
}
