import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { onTestFinished } from 'vitest';
import { freePort, LOOPBACK } from '../support/ports.js';

/** basic.ack on channel 1: the frame's type, channel and length, then class 60 and method 80. */
const ACK_START = Buffer.from('0100010000000d003c0050', 'hex');
const ackOf = (tag) => Buffer.concat([ACK_START, Buffer.from([0, 0, 0, 0, 0, 0, 0, tag, 0, 0xce])]);

/**
 * A relay to a real broker, which cannot be made to do this itself: on the first connection the client gets confirms
 * for its third and first message and is then cut off. Returns the port.
 */
export async function confirmOnlyFirstAndThird(brokerPort) {
  let isFirst = true;
  const relay = createServer((client) => {
    const broker = connect(brokerPort, LOOPBACK);
    for (const [from, to] of [
      [client, broker],
      [broker, client],
    ]) {
      from.on('error', () => {}).on('close', () => to.end());
    }
    client.pipe(broker);
    if (!isFirst) return void broker.pipe(client);
    isFirst = false;
    broker.on('data', (chunk) => {
      if (!chunk.includes(ACK_START)) client.write(chunk);
      else if (chunk.includes(ackOf(3).subarray(0, -2))) client.end(Buffer.concat([ackOf(3), ackOf(1)]));
    });
  });
  const port = await freePort();
  await once(relay.listen(port, LOOPBACK), 'listening');
  onTestFinished(() => void relay.close());
  return port;
}
