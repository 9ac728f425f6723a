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
import { EvalCommand, KeyedScript } from './eval.js';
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
  const keyedScripts = new WeakMap<KeyClient, KeyedScript>();

  function blobsOf(messages: readonly Message<T>[]): Buffer[] {
    const blob = new BlobWriter(roomFor(messages, shape.extraBytes));
    prepareEach(messages, (message) => shape.addValues(blob, message, toBody(message, encode)));
    return blob.finish();
  }

  function scriptFor(client: KeyClient): KeyedScript {
    let keyed = keyedScripts.get(client);
    if (!keyed) {
      keyed = new KeyedScript(script, client.key, client.marks);
      keyedScripts.set(client, keyed);
    }
    return keyed;
  }

  /** Uploads a batch in parts, and returns the command that applies them. */
  async function upload(
    { redis, key, marks }: KeyClient,
    name: string[],
    blobs: Buffer[],
    partBytes: number,
  ): Promise<EvalCommand> {
    const parts = await uploadParts(redis, marks, name[0], blobs, partBytes, () => limit.partAnswered());
    return new EvalCommand(new KeyedScript(uploadedScript, key, marks), [...name, ...parts.map(String)], []);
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
      const apply = async (client: KeyClient): Promise<void> => {
        const { redis } = client;
        const name = [batch.epoch, String(batch.number)];
        let { maxBytes } = limit;
        try {
          if (limit.isFailing(context) || sizeBytes > maxBytes) {
            await checkSettings(redis, limit, messages, sizeBytes, (message) => blobsOf([message])[0].length);
            ({ maxBytes } = limit);
          }
          isSending = true;
          // Sending the text each time costs microseconds, and no restart or failover can have made Redis forget it.
          const command =
            sizeBytes > maxBytes
              ? await upload(client, name, blobs, maxBytes)
              : new EvalCommand(scriptFor(client), name, blobs);
          stage = 'sent';
          await redis.sendCommand(command);
        } catch (error) {
          throw explainMoved(error, client);
        }
        stage = 'applied';
        isSending = false;
        if (waitForReplicas > 0) await awaitReplicas(client, waitForReplicas);
      };
      const unansweredBytes = (error: unknown): number =>
        isSending && !toSendError(error, 'sent').nothingSent ? sizeBytes : 0;
      try {
        await limit.watch(context, () => connector.use(signal, apply), unansweredBytes);
      } catch (error) {
        throw toSendError(error, stage);
      }
      if (blobs.length > 0) giveBackBuffer(blobs[0], sizeBytes);
    },

    depth: ({ signal }) =>
      connector.use(signal, (client) =>
        client.redis
          .call(shape.lengthCommand, client.key)
          .then(Number, (error) => Promise.reject(explainMoved(error, client))),
      ),
  });
  if (!encode && !shape.callsUser) keepsNoMessage.add(destination.send).add(prepare);
  return destination;
}

async function awaitReplicas({ redis }: KeyClient, count: number): Promise<void> {
  const replicas = Number(await redis.wait(count, REPLICA_TIMEOUT_MS));
  if (replicas < count) throw new UnreachableError(`Only ${replicas} of ${count} Redis replicas confirmed the batch.`);
}

function explainMoved(error: unknown, { inCluster }: KeyClient): unknown {
  if (inCluster || !messageOf(error).startsWith('MOVED ')) return error;
  return new BlockedError(IS_A_CLUSTER, { nothingSent: true });
}
