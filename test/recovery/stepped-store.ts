import { existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { aligned, Region } from '../../dist/base/region.js';
import { Engine } from '../../dist/engine/engine.js';
import { openDataFile } from '../../dist/recovery/open.js';
import { bodyAt, failureAt, Kind, queueKeyOf, writeEnvelope } from '../../dist/ring/envelope.js';
import { idAt } from '../../dist/ring/id.js';
import { Producer } from '../../dist/ring/producer.js';
import { sizeAt } from '../../dist/ring/record.js';

const NO_EXTRAS = {
  dueAt: 0,
  expiresAt: 0,
  priority: 0,
  attempts: 0,
  crashes: 0,
  uncounted: 0,
  labels: '',
  failure: '',
};

/** In memory where there is room, since these tests commit thousands of times. */
export function quickFolder() {
  const folder = mkdtempSync(join(existsSync('/dev/shm') ? '/dev/shm' : tmpdir(), 'spillway-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function recordsIn(bytes) {
  const region = Region.of(Buffer.from(bytes));
  const records = [];
  for (let offset = 0; offset < bytes.length; offset += sizeAt(region, offset)) {
    records.push({ id: idAt(region, offset), body: bodyAt(region, offset), failure: failureAt(region, offset) });
  }
  return records;
}

/** The real engine and producers on one thread, with a turn only when the test says so. */
export class SteppedStore {
  wallMs;
  steadyMs = 0;
  errors = [];
  producers = [];

  static async open(folder, laneCount = 1, laneBytes = 65_536, wallMs = 1_700_000_000_000) {
    const store = new SteppedStore();
    store.wallMs = wallMs;
    store.dataFile = await openDataFile(folder, (error) => store.errors.push(error));
    store.folder = folder;
    store.restartEngine();
    store.ask('flush', {});
    while (store.producers.length < laneCount) store.producers.push(new Producer(folder, laneBytes, () => {}));
    return store;
  }

  /** The new engine has yet to take its first turn. */
  restartEngine() {
    this.engine?.close();
    const clock = { wallMs: () => this.wallMs, steadyMs: () => this.steadyMs };
    this.engine = new Engine(this.folder, this.dataFile, clock, ({ event, detail }) => {
      if (event === 'error') this.errors.push(detail);
    });
  }

  /** One chain. Returns its ids, or `undefined` if the lane is full. */
  push(bodies, queue = 'q', lane = 0, extras = undefined) {
    const headerBytes = writeEnvelope(
      Region.allocate(1024),
      0,
      0,
      0,
      Kind.raw,
      extras && { ...NO_EXTRAS, ...extras },
      '',
    );
    const lengths = bodies.map((body) => headerBytes + body.length);
    const fill = (index, region, offset) =>
      writeEnvelope(
        region,
        offset,
        queueKeyOf(queue),
        0,
        Kind.raw,
        extras && { ...NO_EXTRAS, ...extras },
        bodies[index],
      );
    const sizeBytes = lengths.reduce((sum, length) => sum + aligned(length), 0);
    const ids = this.producers[lane].writeChain({ lengths, fill }, sizeBytes, 0);
    return typeof ids === 'string' ? undefined : ids;
  }

  turn() {
    this.steadyMs += 10;
    return this.engine.runTurn();
  }

  /** Turns until the call is answered. */
  ask(name, request) {
    const answers = [];
    this.engine.submit({
      name,
      request,
      reply: (reply) => answers.push(reply),
      fail: (error) => this.errors.push(error),
    });
    for (let turns = 0; answers.length === 0; turns++) {
      if (turns === 100) throw new Error(`${name} was not answered: ${JSON.stringify(this.errors)}`);
      this.turn();
    }
    return answers[0];
  }

  listed(state, queue = 'q', from = undefined) {
    const { records, next } = this.ask('list', { queue, state, limit: 10_000, from });
    return [...recordsIn(Buffer.concat(records)), ...(next ? this.listed(state, queue, next) : [])];
  }

  waiting(queue = 'q') {
    return this.listed('waiting', queue);
  }

  /** Forwards one batch, of a queue that is not empty. */
  deliver(count, queue = 'q') {
    const { holder } = this.producers[0];
    const request = { queue, epoch: 'e', holder, number: this.steadyMs, count, onceOnly: false, sendEarly: false };
    const { epoch, number, records } = this.ask('takeBatch', request);
    const delivered = recordsIn(Buffer.concat(records));
    this.ask('settle', { queue, batch: { epoch, number } });
    return delivered;
  }

  /** As if killed: what is in the lanes stays there. */
  abandon() {
    for (const producer of this.producers) producer.close();
    this.engine.close();
    this.dataFile.close();
  }
}
