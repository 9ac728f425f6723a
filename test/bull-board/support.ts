import { once } from 'node:events';
import { createBullBoard } from '@bull-board/api';
import { ExpressAdapter } from '@bull-board/express';
import express from 'express';
import { listQueues } from 'spillway/bull-board';
import { onTestFinished } from 'vitest';
import { LOOPBACK } from '../support/ports.js';
import { openStore } from '../support/store.js';

/** A store, and a real board on it that checks each response against Bull Board's own schema. */
export async function openBoard(options = {}, queuesOf = () => []) {
  const { store } = await openStore();
  const serverAdapter = new ExpressAdapter();
  const settings = { handlerHooks: { before: listQueues(store, options) }, validateResponses: true };
  createBullBoard({ queues: queuesOf(store), serverAdapter, options: settings });
  const server = express().use(serverAdapter.getRouter()).listen(0, LOOPBACK);
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, 'listening');
  const url = `http://${LOOPBACK}:${server.address().port}`;

  async function call(method, path, body) {
    const headers = { 'content-type': 'application/json' };
    const response = await fetch(`${url}/api/${path}`, { method, headers, body: JSON.stringify(body) });
    return { status: response.status, body: response.status === 204 ? undefined : await response.json() };
  }
  async function list(query = {}) {
    const { body } = await call('GET', `queues?${new URLSearchParams(query)}`);
    if (!body.queues) throw new Error(JSON.stringify(body));
    return body.queues;
  }
  const view = async (name, status = 'latest', more = {}) =>
    (await list({ activeQueue: name, status, ...more })).find((queue) => queue.name === name);
  return { store, url, call, list, view };
}

/** Makes a dead letter of each value. */
export async function pushDead(queue, values, error = new Error('Failed.')) {
  const consumer = queue.consume(() => Promise.reject(error), { attempts: 1, concurrency: 100 });
  const ids = queue.pushMany(values);
  await queue.onEmpty();
  await consumer.close();
  return ids;
}

/** Starts a job that runs until it is aborted. */
export async function pushActive(queue, value, options = {}) {
  const id = queue.push(value, options);
  const signal = await new Promise((started) => {
    const consumer = queue.consume((job) => {
      consumer.pause();
      started(job.signal);
      return once(job.signal, 'abort');
    });
  });
  return { id, signal };
}
