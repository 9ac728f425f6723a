import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { Worker } from 'node:worker_threads';
import { open } from 'spillway';
import { expect, onTestFinished } from 'vitest';
import { ownerPid } from '../support/owner.js';
import { SLOWNESS } from '../support/requirements.js';

export { isRunning } from '../support/owner.js';

const REPEAT = Number(process.env.REPEAT ?? 1);

export const PEER = fileURLToPath(new URL('peer.mjs', import.meta.url));

/** `run(work, input)` calls `work(self, input)` in the peer, so `work` can use nothing from around it. */
export function control(channel, end) {
  const calls = [];
  const words = [];
  const ended = once(channel, 'exit');
  const listening = once(channel, 'message');
  channel.on('message', ({ id, result, error, word }) => {
    if (id === undefined) words.push(word);
    else if (error) calls[id].reject(Object.assign(new Error(error.message), error));
    else calls[id].resolve(result);
  });
  const peer = {
    pid: channel.pid ?? channel.process?.pid,
    words,
    ended,
    run: (work, input) =>
      new Promise((resolve, reject) => {
        const message = { id: calls.push({ resolve, reject }) - 1, source: String(work), input };
        listening.then(() => (channel instanceof Worker ? channel.postMessage(message) : channel.send(message)));
      }),
    async open(options) {
      await peer.run((self, options) => self.open(options), options);
      return peer;
    },
    said: (word) => expect.poll(() => words, { interval: 2 }).toContain(word),
    events: () => peer.run(({ events }) => events),
    async kill() {
      end();
      await ended;
    },
  };
  onTestFinished(() => peer.kill());
  return peer;
}

export function startPeer(kind: 'process' | 'worker', prefix = [], flags = []) {
  if (kind === 'worker') {
    const worker = new Worker(PEER, { execArgv: [] });
    return control(worker, () => worker.terminate());
  }
  const [command, ...rest] = [...prefix, process.execPath, ...flags, PEER];
  const child = spawn(command, rest, { stdio: ['ignore', 'inherit', 'inherit', 'ipc'] });
  return control(child, () => child.kill('SIGKILL'));
}

export async function valuesIn(queue) {
  return (await queue.peek({ limit: Infinity })).map(({ data }) => data);
}

/** Opens the folder afresh and reads the queue `q`. */
export async function storedIn(path) {
  await using store = await open({ path });
  return await valuesIn(store.queue('q'));
}

export function laneCount(path) {
  return readdirSync(join(path, 'lanes')).filter((name) => name.endsWith('.lane')).length;
}

export function unowned(path) {
  return expect.poll(() => ownerPid(path)).toBeUndefined();
}

/** Runs `work(index)` so many times, three at once. */
export async function repeat(count, work) {
  let next = 0;
  const runner = async () => {
    while (next < count) await work(next++);
  };
  await Promise.all([runner(), runner(), runner()]);
}

/** How often to repeat a race. `REPEAT=100` multiplies every such count. */
export function times(count) {
  return Math.ceil((count * REPEAT) / SLOWNESS);
}

export const RACE_TIMEOUT_MS = 60_000 * REPEAT * SLOWNESS;
