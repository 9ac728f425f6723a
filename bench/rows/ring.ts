/** The ring alone. This thread writes numbered 100-byte messages, and another reads them and checks their order. */
import { MessageChannel, type MessagePort } from 'node:worker_threads';
import { RingBuffer } from 'ringbuf.js';
import { RingReader, RingWriter } from 'spillway/ring';
import { rateOf } from '../harness/figures.js';
import { checkCount, MESSAGE_BYTES } from '../harness/messages.js';
import { startRemote } from '../harness/remote.js';
import { aiming, type Contender, type Row } from '../harness/row.js';
import { beatenBy } from '../harness/targets.js';

/** A whole number of messages, so that ringbuf.js, which has no frames, never takes part of one. */
const BUFFER_BYTES = 10_000 * MESSAGE_BYTES;

type Link = { buffer: SharedArrayBuffer; port: MessagePort };
type See = (index: number) => void;

interface Transport {
  createBuffer(): SharedArrayBuffer;
  /** The result returns `false` while there is no room. */
  writer(link: Link): (message: Uint8Array) => boolean;
  read(link: Link, count: number, see: See): unknown;
}

const TRANSPORTS = {
  '`spillway/ring`': {
    createBuffer: () => new SharedArrayBuffer(BUFFER_BYTES),
    writer({ buffer }) {
      const writer = new RingWriter(buffer);
      return (message) => writer.tryWrite(message);
    },
    read({ buffer }, count, see) {
      const reader = new RingReader(buffer);
      const visit = (bytes: Buffer, start: number): void => see(bytes.readUInt32LE(start));
      for (let left = count; left > 0; ) left -= reader.read(visit);
    },
  },
  'ringbuf.js': {
    createBuffer: () => RingBuffer.getStorageForCapacity(BUFFER_BYTES, Uint8Array),
    writer({ buffer }) {
      const ring = new RingBuffer(buffer, Uint8Array);
      return (message) => ring.push(message) > 0;
    },
    read({ buffer }, count, see) {
      const ring = new RingBuffer(buffer, Uint8Array);
      const batch = new Uint8Array(100 * MESSAGE_BYTES);
      const view = new DataView(batch.buffer);
      for (let left = count; left > 0; ) {
        const end = ring.pop(batch);
        for (let start = 0; start < end; start += MESSAGE_BYTES, left--) see(view.getUint32(start, true));
      }
    },
  },
  '`postMessage`': {
    createBuffer: () => new SharedArrayBuffer(0),
    writer:
      ({ port }) =>
      (message) => {
        port.postMessage(message);
        return true;
      },
    read: ({ port }, count, see) =>
      new Promise<void>((resolve) => {
        let left = count;
        const take = (message: Uint8Array): void => {
          see(new DataView(message.buffer).getUint32(0, true));
          if (--left > 0) return;
          // Or the next round's first messages, which can arrive before its call, would be counted in this one.
          port.off('message', take);
          resolve();
        };
        port.on('message', take);
      }),
  },
} satisfies Record<string, Transport>;

type Name = keyof typeof TRANSPORTS;

/** The first call brings the link. Each later one reads `count` messages, and returns how many were in order. */
export async function reader({ name, count }: { name: Name; count: number }) {
  let link: Link;
  return async (newLink: Link | undefined): Promise<number> => {
    link = newLink ?? link;
    let inOrder = 0;
    const see: See = (index) => {
      if (index === inOrder) inOrder++;
    };
    if (!newLink) await TRANSPORTS[name].read(link, count, see);
    return inOrder;
  };
}

function between(name: Name, guarantee: string, count: number): Contender {
  return {
    name,
    guarantee,
    count,
    async setUp({ count, defer }) {
      const buffer = TRANSPORTS[name].createBuffer();
      const { port1, port2 } = new MessageChannel();
      const remote = await startRemote('thread', import.meta.url, reader, { name, count });
      defer(() => remote.close());
      await remote.call({ buffer, port: port2 });
      const write = TRANSPORTS[name].writer({ buffer, port: port1 });
      const message = new Uint8Array(MESSAGE_BYTES);
      const number = new Uint32Array(message.buffer);
      return () =>
        rateOf(count, async () => {
          const inOrder = remote.call(undefined);
          for (number[0] = 0; number[0] < count; ) if (write(message)) number[0]++;
          checkCount('Messages read in order', await inOrder, count);
        });
    },
  };
}

export const RING_ROW: Row = {
  id: 'ring',
  title: 'The ring alone, between two threads',
  contenders: [
    between('`spillway/ring`', 'memory only; messages of any size, many writers', 3_000_000),
    aiming(between('ringbuf.js', 'memory only; a stream of bytes, one writer', 2_000_000), beatenBy(2)),
    aiming(between('`postMessage`', 'memory only; unbounded', 150_000), beatenBy(10)),
  ],
};
