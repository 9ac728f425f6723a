/** Several queues that misbehave in every way, beside one that is well behaved, on the real engine and real pushers. */
import assert from 'node:assert/strict';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { Region } from '../../dist/base/region.js';
import { CellState, STAMP_LIMIT } from '../../dist/ipc/board.js';
import { attemptsAt } from '../../dist/ring/envelope.js';
import { sizeAt, ticketAt } from '../../dist/ring/record.js';
import { statsCall } from '../model/rig.js';

export const MiB = 2 ** 20;
export const NOISY = ['a', 'b', 'c'];
const DAY_MS = 86_400_000;
/** Within what docs/limits.md promises a queue that is being drained, in the smallest store here. */
const ORDER_BURST = 300;

/** How the options of a flood's messages are chosen. */
export const MIXES = {
  plain: () => undefined,
  priorities: (random) => ({ priority: Math.floor(random() * 256) - 128 }),
  mostlyExpiring: (random) => (random() < 0.01 ? undefined : { ttlMs: 1000 }),
  halfExpiring: (random) => (random() < 0.5 ? undefined : { ttlMs: 1 + random() * 5000 }),
  scattered: (random) => ({ delayMs: 1 + random() * 30 * DAY_MS }),
  soon: (random) => ({ delayMs: 1 + random() * 4000, priority: Math.floor(random() * 3) }),
  groups: (random) => ({ group: String(Math.floor(random() ** 4 * 50_000)) }),
  keys: (random) => ({ dedupeKey: `${random()} ${random()}`, dedupeMs: 5000 }),
};

/** What a consumer does with each job. */
export const HANDLERS = {
  completes: () => 'done',
  retries: (_, attempts) => (attempts < 2 ? 'retry' : 'bury'),
  buries: () => 'bury',
  buriesWithLongErrors: () => 'buryUnique',
  leaksSome: (random) => (random() < 0.02 ? 'hold' : 'done'),
  mixed: (random) => ['done', 'retry', 'bury', 'buryUnique'][Math.floor(random() * 4)],
};

function recordsOf({ records }) {
  const region = Region.of(Buffer.concat(records));
  const found = [];
  for (let offset = 0; offset < region.bytes.length; offset += sizeAt(region, offset)) {
    found.push({ ticket: ticketAt(region, offset), attempts: attemptsAt(region, offset) });
  }
  return found;
}

/** Everything but the lanes. */
export function folderBytes(folder) {
  const names = readdirSync(folder, { recursive: true }).filter((name) => !name.startsWith('lanes'));
  return names.reduce((sum, name) => sum + (statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0), 0);
}

export class World {
  peakBytes = 0;
  refusedCount = 0;
  orderCount = 0;
  #rig;
  #maxBytes;
  #random;
  #threads;
  #worker;
  #held = [];
  #accepted = Object.fromEntries(NOISY.map((name) => [name, 0]));
  #mayDrop;
  #hasExpiry = new Set();
  #deadCounts = {};

  constructor(rig, { maxBytes, overflow }, random) {
    this.#rig = rig;
    this.#maxBytes = maxBytes;
    this.#random = random;
    this.#mayDrop = new Set(overflow === 'drop-oldest' ? NOISY : []);
    rig.turn(['configure', { maxBytes, overflow }]);
    this.#threads = [1, 2, 3].map((pid) => rig.connect(pid, 4 * MiB));
    this.#worker = rig.connect(4);
    this.#take('orders', 1);
  }

  /** From several threads at once, faster than the engine reads, or a few with each commit. */
  flood({ queue, sizeBytes, mix, share, threadCount, isTrickle }) {
    if (mix.includes('Expiring')) this.#hasExpiry.add(queue);
    const count = Math.min(isTrickle ? 400 : 150_000, Math.ceil((share * this.#maxBytes) / (sizeBytes + 40)));
    for (let made = 0, refusals = 0; made < count && refusals < 3; ) {
      const thread = this.#threads[made % threadCount];
      const varied = this.#random() < 0.9 ? sizeBytes : Math.ceil(this.#random() * sizeBytes);
      const id = this.#rig.push(thread, queue, varied, MIXES[mix](this.#random));
      if (id) {
        this.#accepted[queue]++;
        made++;
        refusals = 0;
      } else {
        refusals++;
        this.refusedCount++;
        // While the flood is still in the lanes, from a thread that has room in its own.
        this.#order(this.#worker);
      }
      if (!id || isTrickle) this.#turn();
    }
  }

  consume({ queue, handler, rounds }) {
    const { board } = this.#worker;
    for (let round = 0; round < rounds; round++) {
      const failures = [];
      for (const job of this.#take(queue, 4000)) {
        const { cell, stamp, ticket } = job;
        if (!board.move(cell, stamp, CellState.OFFERED, CellState.STARTED)) continue;
        const outcome = HANDLERS[handler](this.#random, job.attempts);
        if (outcome === 'hold') this.#held.push(job);
        else if (outcome === 'done') board.move(cell, stamp, CellState.STARTED, CellState.DONE);
        else {
          const message = outcome === 'buryUnique' ? `${ticket} `.repeat(100) : 'no';
          const failure = { name: 'Error', message, stack: `Error: ${message}\n${'    at handler\n'.repeat(40)}` };
          failures.push([
            'failJob',
            { cell, stamp, failure, retryInMs: outcome === 'retry' ? this.#random() * 3000 : undefined },
          ]);
        }
      }
      this.#ask(...failures);
    }
  }

  finishHeld() {
    for (const { cell, stamp } of this.#held.splice(0)) {
      assert.ok(this.#worker.board.move(cell, stamp, CellState.STARTED, CellState.DONE), 'a held job is kept');
    }
  }

  wait({ forMs }) {
    this.#rig.wallMs += forMs;
    this.#rig.steadyMs += forMs;
  }

  sweep({ queue, action, state }) {
    if (action === 'purge') this.#hasExpiry.add(queue);
    const step = (from) => this.#ask(['sweep', { queue, action, state, from }])[0].next;
    for (let from = step(); from; ) from = step(from);
    if (state === 'dead') this.#deadCounts[queue] = 0;
  }

  limit({ queue, share, overflow }) {
    if (overflow === 'drop-oldest') this.#mayDrop.add(queue);
    this.#threads[0].pusherOf(queue).queue.configure({ maxBytes: Math.round(share * this.#maxBytes), overflow });
  }

  restart() {
    this.#rig.restart();
    this.#take('orders', 1);
  }

  /** After each step. */
  check() {
    for (let turns = 0; this.#turn() === 'busy'; turns++) assert.ok(turns < 2000, 'the engine comes to rest');
    for (const thread of this.#threads) this.#order(thread);
    for (let left = 100; left > 0; left--) this.#order(this.#threads[0]);
    this.#runOrders();
    const [{ queues }] = this.#ask(statsCall('orders', ...NOISY));
    const stats = Object.fromEntries(queues);
    assert.deepEqual(this.#rig.errors, []);
    assert.equal(
      stats.orders.totals.delivered,
      this.orderCount,
      `not every order is delivered: ${JSON.stringify(stats)}`,
    );
    for (const name of NOISY) {
      const { waiting, active, delayed, dead, totals } = stats[name];
      assert.equal(waiting + active + delayed + dead + totals.delivered + totals.dropped, this.#accepted[name]);
      if (!this.#mayDrop.has(name) && !this.#hasExpiry.has(name))
        assert.equal(totals.dropped, 0, `${name} drops nothing`);
      assert.ok(dead >= (this.#deadCounts[name] ?? 0), 'no dead letter is deleted unasked');
      this.#deadCounts[name] = dead;
    }
  }

  #order(thread) {
    assert.ok(this.#rig.push(thread, 'orders', 200), 'a queue that is being drained has no push refused');
    if (++this.orderCount % ORDER_BURST === 0) this.#runOrders();
  }

  #runOrders() {
    for (let jobs = this.#take('orders', 1000); jobs.length > 0; jobs = this.#take('orders', 1000)) {
      for (const { cell, stamp } of jobs) this.#worker.board.move(cell, stamp, CellState.OFFERED, CellState.DONE);
    }
  }

  #take(queue, count) {
    const { holder, pid } = this.#worker;
    const wish = { count, concurrency: 20_000, attempts: 3, maxPerSecond: Infinity };
    const [reply] = this.#rig.turn(['takeJobs', { queue, consumer: 1, holder, pid, ...wish }]);
    this.#measure();
    if (!reply) return [];
    return recordsOf(reply).map((job, index) => ({
      ...job,
      cell: reply.cells[index],
      stamp: (reply.stamp + index) % STAMP_LIMIT,
    }));
  }

  /** Turns until each call has its reply. */
  #ask(...requests) {
    const replies = [];
    for (const [name, request] of requests) {
      this.#rig.engine.submit({
        name,
        request,
        reply: (reply) => replies.push(reply),
        fail: (error) => assert.fail(error.message),
      });
    }
    for (let turns = 0; replies.length < requests.length; turns++) {
      assert.ok(turns < 2000, 'calls are answered');
      this.#turn();
    }
    return replies;
  }

  #turn() {
    this.#rig.steadyMs += 7;
    this.#rig.wallMs += 7;
    const pace = this.#rig.engine.runTurn();
    this.#measure();
    return pace;
  }

  #measure() {
    const sizeBytes = folderBytes(this.#rig.folder);
    this.peakBytes = Math.max(this.peakBytes, sizeBytes);
    assert.ok(sizeBytes <= 2 * this.#maxBytes + 20 * MiB, `the folder takes ${sizeBytes / MiB} MiB`);
  }
}
