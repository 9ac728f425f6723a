/** Several queues that misbehave in every way, beside one that is well behaved, on the real engine and real pushers. */
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { Region } from '../../dist/base/region.js';
import { CellState, SERIAL_LIMIT } from '../../dist/ipc/board.js';
import { attemptsAt, Kind, newRecord } from '../../dist/ring/envelope.js';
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

/** To the engine, a limit on the size of this process's files is a full disk, and setting one takes no privilege. */
function limitFiles(sizeBytes) {
  execFileSync('prlimit', ['--pid', String(process.pid), `--fsize=${sizeBytes}:`]);
}

const NEW_QUEUE = (number) => `burst ${number}`;
const TEMPLATE = newRecord(0, 0, Kind.raw, undefined, Buffer.alloc(200)).bytes;

/** The request of each call of a burst, given a message's id and the call's number. */
export const BURSTS = {
  cancel: (queue, id) => ({ queue, job: { id } }),
  get: (queue, id) => ({ queue, job: { id } }),
  promote: (queue, id) => ({ queue, id }),
  retryDead: (queue, id) => ({ queue, ids: [id] }),
  bury: (queue, id) => ({ queue, ids: [id] }),
  sweep: (queue, _, number) => ({ queue, action: 'revive', state: number % 2 ? 'dead' : 'delayed' }),
  list: (queue) => ({ queue, state: 'delayed', limit: 1 }),
  history: (queue) => ({ queue }),
  pause: (_, __, number) => ({ queue: NEW_QUEUE(number >> 1), paused: number % 2 === 0 }),
  clear: (_, __, number) => ({ queue: NEW_QUEUE(number) }),
  remove: (_, __, number) => ({ queue: NEW_QUEUE(number) }),
  schedule: (_, __, number) => ({
    queue: NEW_QUEUE(0),
    name: String(number % 20),
    when: { everyMs: 1000 * DAY_MS + number },
    template: TEMPLATE,
  }),
  unschedule: (_, __, number) => ({ queue: NEW_QUEUE(0), name: String(number) }),
  takenKeys: (queue) => ({ queue, from: 0 }),
};
const BURST_COUNT = 3000;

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
  /** Of some of the messages that were accepted. */
  #ids = Object.fromEntries(NOISY.map((name) => [name, []]));
  #isDiskFull = false;
  #mayDrop;
  #hasExpiry = new Set();
  #hasGroups = new Set();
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
    if (mix === 'groups') this.#hasGroups.add(queue);
    if (mix.includes('Expiring')) this.#hasExpiry.add(queue);
    const count = Math.min(isTrickle ? 400 : 150_000, Math.ceil((share * this.#maxBytes) / (sizeBytes + 40)));
    for (let made = 0, refusals = 0; made < count && refusals < 3; ) {
      const thread = this.#threads[made % threadCount];
      const varied = this.#random() < 0.9 ? sizeBytes : Math.ceil(this.#random() * sizeBytes);
      const id = this.#rig.push(thread, queue, varied, MIXES[mix](this.#random));
      if (id) {
        this.#ids[queue][this.#accepted[queue]++ % (5 * BURST_COUNT)] = id;
        made++;
        refusals = 0;
      } else {
        refusals++;
        this.refusedCount++;
        // While the flood is still in the lanes, from a thread that has room in its own.
        if (!this.#isDiskFull) this.#order(this.#worker);
      }
      if (!id || isTrickle) this.#turn();
    }
  }

  consume({ queue, handler, rounds }) {
    const { board } = this.#worker;
    for (let round = 0; round < rounds; round++) {
      const failures = [];
      for (const job of this.#take(queue, 4000)) {
        const { cell, serial, ticket } = job;
        if (!board.move(cell, serial, CellState.OFFERED, CellState.STARTED)) continue;
        const outcome = HANDLERS[handler](this.#random, job.attempts);
        if (outcome === 'hold') this.#held.push(job);
        else if (outcome === 'done') board.move(cell, serial, CellState.STARTED, CellState.DONE);
        else {
          const message = outcome === 'buryUnique' ? `${ticket} `.repeat(100) : 'no';
          const failure = { name: 'Error', message, stack: `Error: ${message}\n${'    at handler\n'.repeat(40)}` };
          failures.push([
            'failJob',
            { cell, serial, failure, retryInMs: outcome === 'retry' ? this.#random() * 3000 : undefined },
          ]);
        }
      }
      this.#ask(...failures);
    }
  }

  /** Calls of one kind that all reach the engine between two turns. */
  burst({ queue, call }) {
    const ids = this.#ids[queue];
    if (ids.length === 0) return;
    if (call === 'cancel') this.#hasExpiry.add(queue);
    this.#deadCounts[queue] = 0;
    // Each of these walks the queue.
    const count = ['bury', 'sweep', 'takenKeys'].includes(call) ? 40 : BURST_COUNT;
    const anyId = () => ids[Math.floor(this.#random() * ids.length)];
    this.#ask(...Array.from({ length: count }, (_, number) => [call, BURSTS[call](queue, anyId(), number)]));
  }

  /** The disk fills during a flood. With no more room than that, all that was accepted is then delivered. */
  fullDisk({ queue, restarts, ...flood }) {
    if (process.platform !== 'linux') return;
    this.finishHeld();
    this.#isDiskFull = true;
    limitFiles(Math.max(statSync(join(this.#rig.folder, 'data.mdb')).size, Math.round(0.9 * this.#maxBytes), 5 * MiB));
    try {
      this.flood({ queue, ...flood, share: 1, threadCount: 1 });
      // Time for whatever the engine does in the background.
      for (let seconds = 0; seconds < 10; seconds++) {
        this.wait({ forMs: 1000 });
        for (let turns = 0; turns < 50; turns++) this.#turn();
      }
      if (restarts) this.restart();
      for (let rounds = 0; !this.#drainSome(); rounds++) {
        assert.ok(rounds < 100, 'a full disk drains');
        // A long group would take a round for each of its jobs.
        if (rounds < 10) continue;
        for (const name of this.#hasGroups) this.sweep({ queue: name, action: 'purge', state: 'waiting' });
      }
    } finally {
      limitFiles('unlimited');
      this.#isDiskFull = false;
    }
    this.#rig.errors = this.#rig.errors.filter(({ code }) => code !== 'ERR_DISK_FULL');
  }

  /** True once nothing is left but dead letters. */
  #drainSome() {
    this.wait({ forMs: 10 * DAY_MS });
    for (let turns = 0; turns < 50 && this.#turn() === 'busy'; ) turns++;
    this.#runOrders();
    for (const queue of NOISY) this.consume({ queue, handler: 'completes', rounds: 5 });
    const [{ queues }] = this.#ask(statsCall(...NOISY));
    const isLeft = ([name, { waiting, active, delayed }]) => NOISY.includes(name) && waiting + active + delayed > 0;
    return !queues.some(isLeft) && !this.#rig.engine.hasUnread();
  }

  finishHeld() {
    for (const { cell, serial } of this.#held.splice(0)) {
      assert.ok(this.#worker.board.move(cell, serial, CellState.STARTED, CellState.DONE), 'a held job is kept');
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
      for (const { cell, serial } of jobs) this.#worker.board.move(cell, serial, CellState.OFFERED, CellState.DONE);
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
      serial: (reply.serial + index) % SERIAL_LIMIT,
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
        fail: (error) => (error.code === 'ERR_STORE_FULL' ? replies.push(error) : assert.fail(error.message)),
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
