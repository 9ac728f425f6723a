/**
 * Bull Board on a store with something to look at: a destination that is out for two minutes in three, and jobs that
 * fail. It needs no server, and its store is deleted at the end.
 *
 *   npm run demo:board
 */
import { once } from 'node:events';
import type { Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { createBullBoard } from '@bull-board/api';
import { ExpressAdapter } from '@bull-board/express';
import express from 'express';
import { listQueues } from 'spillway/bull-board';
import { http } from 'spillway/http';
import { temporaryStore } from 'spillway/testing';

const MINUTE_MS = 60_000;
const startedAt = Date.now();

async function urlOf(server: Server): Promise<string> {
  await once(server, 'listening');
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

const broker = express()
  .post('/', (request, response) => {
    const isUp = Math.floor((Date.now() - startedAt) / MINUTE_MS) % 3 === 2;
    request.resume().once('end', () => response.sendStatus(isUp ? 204 : 503));
  })
  .listen(0, '127.0.0.1');
const brokerUrl = await urlOf(broker);

const store = await temporaryStore();
store.on('down', ({ queue, reason }) => console.log(`${queue} is down: ${reason}`));
store.on('up', ({ queue }) => console.log(`${queue} is up`));
store.on('dead', () => {});

const orders = store.queue<{ order: number; cents: number }>('orders');
orders.forward(http({ url: brokerUrl, batch: 'ndjson' }));
let orderCount = 0;
function addOrder(): void {
  orderCount++;
  orders.push({ order: orderCount, cents: 500 + ((orderCount * 7919) % 20_000) }, { name: 'order.paid' });
}
while (orderCount < 25_000) addOrder();

const emails = store.queue<{ to: string }>('emails');
emails.consume(
  async ({ data, signal }) => {
    await sleep(1500, undefined, { signal });
    if (data.to.endsWith('.invalid')) throw new Error(`No mail server takes ${data.to}.`);
  },
  { concurrency: 3, attempts: 2 },
);
let userCount = 0;
function addEmail(): void {
  const to = `user${userCount}@example.${userCount++ % 5 === 0 ? 'invalid' : 'com'}`;
  emails.push({ to }, { name: 'welcome' });
}
while (userCount < 3) addEmail();
emails.push({ to: 'ada@example.com' }, { name: 'reminder', delayMs: 60 * MINUTE_MS });
await emails.schedule('digest', { cron: '0 7 * * *', timezone: 'Europe/London' }, { to: 'team@example.com' });
const timers = [setInterval(addOrder, 20), setInterval(addEmail, 1000)];

const serverAdapter = new ExpressAdapter();
createBullBoard({
  queues: [],
  serverAdapter,
  options: {
    handlerHooks: { before: listQueues(store) },
    uiConfig: { boardTitle: 'Spillway', hideRedisDetails: true },
  },
});
const server = express()
  .use(serverAdapter.getRouter())
  .listen(Number(process.env.PORT ?? 0), '127.0.0.1');
console.log(`Open ${await urlOf(server)}, and press Ctrl-C to stop.`);

// The listeners stay, since under npm a Ctrl-C comes twice.
await new Promise((resolve) => process.on('SIGINT', resolve).on('SIGTERM', resolve));
timers.forEach(clearInterval);
server.close().closeAllConnections();
await store.close({ timeoutMs: 0 });
broker.close().closeAllConnections();
