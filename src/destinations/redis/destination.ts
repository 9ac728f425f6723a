/** What the list, the stream and the sorted set share: all but the shape of an entry. */

import type { Message } from '../../base/message.js';
import { callable, integer, type Rule, required, text } from '../../base/options.js';
import { type Destination, UnreachableError } from '../contract.js';
import { bodyOf, prepareEach } from '../prepare.js';
import { ADDRESS_RULES, type AddressOptions, addressSource } from './address.js';
import { toBlobs, type Value } from './blob.js';
import { Connection } from './connection.js';
import { toSendError } from './failure.js';
import { onceOnlyScript } from './script.js';
import { fitToServer } from './size-limit.js';

export interface RedisDestinationOptions<T = unknown> extends AddressOptions {
  key: string;
  /** What to store in place of the message's bytes. If it throws, that message becomes a dead letter. */
  encode?(message: Message<T>): string | Uint8Array;
  /** A batch counts as delivered only once this many replicas have it. Default: 0. */
  waitForReplicas?: number;
}

export const COMMON_RULES: Readonly<Record<string, Rule>> = {
  key: required(text),
  ...ADDRESS_RULES,
  encode: callable,
  waitForReplicas: integer(0),
};

/** How one type of key holds messages. */
export interface Shape<T> {
  readonly call: string;
  readonly lengthCommand: 'LLEN' | 'XLEN' | 'ZCARD';
  readonly batchSize: number;
  /** Lua that stores the values of `blob` in `key`. */
  readonly writeBlob: string;
  /** The body where there is no `encode`. Default: the message's bytes. */
  body?(message: Message<T>): string | Uint8Array;
  /** Adds one, two or four values, the same number for each message. A throw rejects the message. */
  addValues(values: Value[], body: string | Uint8Array, message: Message<T>): void;
}

/** After this long the batch is sent again, is skipped, and waits again. */
const REPLICA_TIMEOUT_MS = 2000;

export function redisDestination<T>(options: RedisDestinationOptions<T>, shape: Shape<T>): Destination<T> {
  const connection = new Connection(options.key, addressSource(shape.call, options));
  const script = onceOnlyScript(shape.writeBlob);
  const { waitForReplicas = 0, encode = shape.body } = options;
  const blobsOf = (messages: readonly Message<T>[]): Buffer[] => toBlobs(toValues(messages, shape, encode));
  const prepared = new WeakMap<readonly Message<T>[], Buffer[]>();
  let lastSendFailed = false;

  return {
    onceOnly: true,
    batchSize: shape.batchSize,

    prepare: (messages) => void prepared.set(messages, blobsOf(messages)),

    async send(messages, { signal, batch }) {
      let blobs = prepared.get(messages) ?? blobsOf(messages);
      let stage: 'unsent' | 'sent' | 'applied' = 'unsent';
      try {
        await connection.use(signal, async ({ client, key, marks }) => {
          if (lastSendFailed) blobs = await fitToServer(client, blobs, messages, blobsOf);
          stage = 'sent';
          // Sending the text each time costs microseconds, and no restart or failover can have made Redis forget it.
          await client.call('EVAL', [script, 2, key, marks, batch.epoch, batch.number, ...blobs]);
          stage = 'applied';
          if (waitForReplicas === 0) return;
          const replicas = Number(await client.wait(waitForReplicas, REPLICA_TIMEOUT_MS));
          if (replicas < waitForReplicas) {
            throw new UnreachableError(`Only ${replicas} of ${waitForReplicas} Redis replicas confirmed the batch.`);
          }
        });
        lastSendFailed = false;
      } catch (error) {
        lastSendFailed = true;
        throw toSendError(error, stage);
      }
    },

    async depth({ signal }) {
      try {
        return Number(await connection.use(signal, ({ client, key }) => client.call(shape.lengthCommand, key)));
      } catch (error) {
        throw toSendError(error, 'unsent');
      }
    },

    close: () => connection.close(),
  };
}

function toValues<T>(messages: readonly Message<T>[], shape: Shape<T>, encode: Shape<T>['body']): Value[] {
  const values: Value[] = [];
  prepareEach(messages, (message) => shape.addValues(values, bodyOf(message, encode), message));
  return values;
}
