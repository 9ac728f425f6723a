// Connects, waits for its input to end, then gives up a send and closes the destination, as a forwarder does.
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { rabbitmq } from 'spillway/rabbitmq';

const [url, queue] = process.argv.slice(2);
const destination = rabbitmq({ url, queue });
const messages = [{ id: 'a', bytes: Buffer.from('1'), priority: 0, enqueuedAt: 0, dueAt: 0 }];
const controller = new AbortController();
const context = { signal: controller.signal, blocked() {}, unblocked() {} };

await destination.send(messages, context);
console.log('connected');
await text(process.stdin);
const sending = destination.send(messages, context).catch((error) => console.log(error.code));
await sleep(50);
controller.abort();
destination.close();
await sending;
