/** What the list, the stream and the sorted set share: all but the shape of an entry. */

import { messageOf } from '../../base/errors.js';
import { keepsNoMessage } from '../../base/in-place.js';
import type { Message } from '../../base/message.js';
import { callable, integer, type Rule, required, text } from '../../base/options.js';
import { giveBackBuffer } from '../../base/spares.js';
import { type Body, roomFor } from '../byte-writer.js';
import { Connector } from '../connector.js';
import { BlockedError, type Destination, UnreachableError } from '../contract.js';
import { prepareEach, preparing, toBody } from '../prepare.js';
import { SizeLimit } from '../size-limit.js';
import { ADDRESS_RULES, type AddressOptions } from './address.js';
import { BlobWriter } from './blob.js';
import { type KeyClient, redisDriver } from './driver.js';
import { UnjoinedCommand } from './eval.js';
import { onceOnlyScript } from './script.js';
import { toSendError } from './send-error.js';
import { checkSettings, uploadParts } from './size-limit.js';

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
  /** About how much a message adds to a blob besides its body. */
  readonly extraBytes: number;
  /** `addValues` passes the message to a function of the user's. */
  readonly callsUser?: boolean;
  /** Adds one, two or four values, the same number for each message. A throw rejects the message. */
  addValues(blob: BlobWriter, message: Message<T>, body: Body): void;
}

/** How long to wait for replicas. The batch is then sent again, which stores nothing and waits anew. */
const REPLICA_TIMEOUT_MS = 2000;
const IS_A_CLUSTER = 'This Redis is a Cluster. Give its nodes as connection: { cluster: [{ host, port }] }.';

export function redisDestination<T>(options: RedisDestinationOptions<T>, shape: Shape<T>): Destination<T> {
  const connector = new Connector(redisDriver(shape.call, options));
  const script = onceOnlyScript(shape.writeBlob);
  const { waitForReplicas = 0, encode } = options;
  const { prepare, take } = preparing(blobsOf);
  const uploadedScript = onceOnlyScript(shape.writeBlob, true);
  const limit = new SizeLimit();

  function blobsOf(messages: readonly Message<T>[]): Buffer[] {
    const blob = new BlobWriter(roomFor(messages, shape.extraBytes));
    prepareEach(messages, (message) => shape.addValues(blob, message, toBody(message, encode)));
    return blob.finish();
  }

  function use<Result>(signal: AbortSignal, work: (client: KeyClient) => Promise<Result>): Promise<Result> {
    return connector.use(signal, async (client) => {
      try {
        return await work(client);
      } catch (error) {
        if (client.inCluster || !messageOf(error).startsWith('MOVED ')) throw error;
        throw new BlockedError(IS_A_CLUSTER, { nothingSent: true });
      }
    });
  }

  const destination = connector.guard<T>({
    onceOnly: true,
    batchSize: shape.batchSize,

    prepare,

    async send(messages, context) {
      const { signal, batch } = context;
      const blobs = take(messages);
      const sizeBytes = blobs.reduce((sum, { length }) => sum + length, 0);
      let stage: 'unsent' | 'sent' | 'applied' = 'unsent';
      let isSending = false;
      const apply = async ({ redis, key, marks }: KeyClient): Promise<void> => {
        if (limit.isFailing(context) || sizeBytes > limit.maxBytes) {
          await checkSettings(redis, limit, messages, sizeBytes, (message) => blobsOf([message])[0].length);
        }
        isSending = true;
        const { maxBytes } = limit;
        const onPart = (): void => limit.partAnswered();
        const parts = sizeBytes > maxBytes && (await uploadParts(redis, marks, batch.epoch, blobs, maxBytes, onPart));
        stage = 'sent';
        // Sending the text each time costs microseconds, and no restart or failover can have made Redis forget it.
        const values = [batch.epoch, batch.number, ...(parts || blobs)];
        await redis.sendCommand(
          new UnjoinedCommand('eval', [parts ? uploadedScript : script, 2, key, marks, ...values]),
        );
        stage = 'applied';
        isSending = false;
        if (waitForReplicas === 0) return;
        const replicas = Number(await redis.wait(waitForReplicas, REPLICA_TIMEOUT_MS));
        if (replicas < waitForReplicas) {
          throw new UnreachableError(`Only ${replicas} of ${waitForReplicas} Redis replicas confirmed the batch.`);
        }
      };
      const unansweredBytes = (error: unknown): number =>
        isSending && !toSendError(error, 'sent').nothingSent ? sizeBytes : 0;
      try {
        await limit.watch(context, () => use(signal, apply), unansweredBytes);
      } catch (error) {
        throw toSendError(error, stage);
      }
      if (blobs.length > 0) giveBackBuffer(blobs[0], sizeBytes);
    },

    depth: ({ signal }) => use(signal, ({ redis, key }) => redis.call(shape.lengthCommand, key)).then(Number),
  });
  if (!encode && !shape.callsUser) keepsNoMessage.add(destination.send).add(prepare);
  return destination;
}
