import { workerData } from 'node:worker_threads';
import { RingWriter } from 'spillway/ring';

const { buffer, lanes, id, count } = workerData;
const writer = new RingWriter(buffer, { lanes });
const sleeper = new Int32Array(new SharedArrayBuffer(4));
for (let sequence = 0; sequence < count; sequence++) {
  const message = Buffer.alloc(5 + (sequence % 90), sequence % 256);
  message[0] = id;
  message.writeUInt32LE(sequence, 1);
  while (!writer.tryWrite(message)) Atomics.wait(sleeper, 0, 0, 0.05);
}
