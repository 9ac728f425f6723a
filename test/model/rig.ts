/**
 * The real engine over real LMDB and lanes, in this thread, turned by hand on a clock that the test sets. It is for tests
 * of one turn. `simulator/` runs whole processes, with the real client, from a seed.
 */

import { rmSync } from 'node:fs';
import { replaceWallClock } from '../../dist/base/clock.js';
import { Handle } from '../../dist/client/handle.js';
import { mapRecords, toStoredMessage } from '../../dist/client/messages.js';
import { DeclaredQueue } from '../../dist/client/push/declared-queue.js';
import { Limiter } from '../../dist/client/push/limiter.js';
import { Pusher } from '../../dist/client/push/pusher.js';
import { Engine } from '../../dist/engine/engine.js';
import { Board } from '../../dist/ipc/board.js';
import { Inspection } from '../../dist/recovery/inspection.js';
import { openDataFile } from '../../dist/recovery/open.js';
import { Kind } from '../../dist/ring/envelope.js';
import { Producer } from '../../dist/ring/producer.js';
import { memoryFolder } from './simulator/machine/folder.js';
import { START_WALL_MS } from './simulator/machine/machine.js';

const KILLED = Object.assign(new Error('killed'), { code: 'EKILLED' });

export const statsCall = (...names) => ['stats', { names, queueLimit: 0, idleLimit: 0 }];

export const readMessages = (reply) =>
  reply ? mapRecords(Buffer.concat(reply.records), (region, offset) => toStoredMessage(region, offset, 'waiting')) : [];

/** The options for a wait of `delayMs`, in one of the forms that say the same. No wait is a `runAt` in the past. */
export function delayOptions(delayMs, now, form = 'delayMs') {
  const runAt = now + (delayMs || -1000);
  return { delayMs: { delayMs }, runAt: { runAt }, date: { runAt: new Date(runAt) } }[form];
}

export class Rig {
  wallMs = START_WALL_MS;
  steadyMs = 0;
  /** How much the steady clock moves with each turn. */
  turnMs = 7;
  errors = [];
  revoked = [];
  engine;
  folder;
  #dataFile;
  #clients = new Set();
  #openCalls = new Set();

  static async start() {
    const rig = new Rig();
    rig.folder = memoryFolder();
    rig.#dataFile = await openDataFile(rig.folder, (error) => rig.errors.push(error));
    rig.restart();
    return rig;
  }

  /** All that the old engine knew is gone. */
  restart() {
    this.engine?.close();
    const clock = { wallMs: () => this.wallMs, steadyMs: () => this.steadyMs };
    this.engine = new Engine(this.folder, this.#dataFile, clock, ({ event, detail }) => {
      if (event === 'error') this.errors.push(detail);
      if (event === 'revoked') this.revoked.push(detail.cell);
    });
    for (const send of this.#openCalls) send();
  }

  /** A call that waits through turns and, as over the link, is sent again to each new engine until it has an answer. */
  keepAsking(name, request) {
    const call = { reply: undefined, error: undefined, sendCount: 0 };
    const answer = (field) => (value) => {
      call[field] = value;
      this.#openCalls.delete(send);
    };
    const send = () => {
      call.sendCount++;
      this.engine.submit({ name, request: { ...request }, reply: answer('reply'), fail: answer('error') });
    };
    this.#openCalls.add(send);
    send();
    return call;
  }

  /** Runs one turn and returns each call's reply. A call that has to wait is cancelled, and gives `undefined`. */
  turn(...requests) {
    const replies = requests.map(() => undefined);
    const calls = requests.map(([name, request], index) => ({
      name,
      request,
      reply: (reply) => {
        replies[index] = reply;
      },
      fail: (error) => this.errors.push(error),
    }));
    for (const call of calls) this.engine.submit(call);
    this.steadyMs += this.turnMs;
    this.engine.runTurn();
    for (const call of calls) this.engine.cancel(call);
    return replies;
  }

  /** A turn in which the engine dies just `'before'` or just `'after'` its commit. Restart it next. */
  dieInTurn(moment, ...requests) {
    const { rows } = this.#dataFile;
    const { transact } = Object.getPrototypeOf(rows);
    const die = () => {
      throw KILLED;
    };
    rows.transact = (work) => {
      transact.call(rows, () => {
        work();
        if (moment === 'before') die();
      });
      die();
    };
    this.#dataFile.afterFailure = (error) => {
      throw error; // A dead engine does not get to recover.
    };
    try {
      this.turn(...requests);
      throw new Error('The engine survived.');
    } catch (error) {
      if (error !== KILLED) throw error;
    } finally {
      delete rows.transact;
      delete this.#dataFile.afterFailure;
    }
  }

  /** What a thread has once it has opened the store: a lane and the board. */
  connect(pid, laneBytes = 65_536) {
    const producer = new Producer(this.folder, laneBytes, () => {});
    const client = { pid, producer, holder: producer.holder, board: new Board(producer.control.spare), isDead: false };
    const session = { folder: this.folder, producer, limiter: new Limiter(producer, () => false) };
    const handle = new Handle(session, 2 ** 28, 0);
    const pushers = new Map();
    client.pusherOf = (queue) =>
      pushers.get(queue) ?? pushers.set(queue, new Pusher(handle, queue, Kind.raw)).get(queue);
    client.declare = (queue) => new DeclaredQueue(handle, queue).declare(0);
    this.#clients.add(client);
    return client;
  }

  kill(client) {
    client.isDead = true;
    client.producer.close();
    this.#clients.delete(client);
    this.engine.suspectDeath();
  }

  /** The id, or `undefined` if there was no room. */
  push(client, queue, bodyBytes, options = {}) {
    const now = replaceWallClock(() => this.wallMs);
    try {
      return client.pusherOf(queue).push('x'.repeat(bodyBytes), options, false);
    } catch (error) {
      if (error.code !== 'ERR_MESSAGE_TOO_LARGE') throw error;
    } finally {
      replaceWallClock(now);
    }
  }

  get rows() {
    return this.#dataFile.rows;
  }

  /** Reads every row, as `spillway verify` does on a store at rest. */
  verify() {
    const inspection = new Inspection(this.#dataFile.rows);
    inspection.read([0], Infinity);
    inspection.checkTotals();
    return inspection;
  }

  async stop() {
    for (const client of this.#clients) this.kill(client);
    this.engine.close();
    await this.#dataFile.close();
    rmSync(this.folder, { recursive: true });
  }
}
