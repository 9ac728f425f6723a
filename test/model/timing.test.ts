/** What needs an exact clock or an exact interleaving, on the engine turned by hand. */
import { expect, onTestFinished, test } from 'vitest';
import { mapRecords } from '../../dist/client/messages.js';
import { Service } from '../../dist/engine/service.js';
import { CellState, SERIAL_LIMIT } from '../../dist/ipc/board.js';
import { idAt } from '../../dist/ring/id.js';
import { range } from '../support/store.js';
import { Rig, statsCall } from './rig.js';

const HOUR_MS = 3_600_000;

async function start() {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.turn();
  const clients = [1, 2].map((pid) => rig.connect(pid, 2 ** 22));
  const take = ({ holder, pid, board }, count, settings = {}) => {
    const request = {
      queue: 'jobs',
      consumer: 1,
      holder,
      pid,
      count,
      concurrency: 1,
      attempts: 3,
      maxPerSecond: Infinity,
    };
    const [reply] = rig.turn(['takeJobs', { ...request, ...settings }]);
    if (!reply) return [];
    return mapRecords(Buffer.concat(reply.records), (region, offset, index) => {
      const move = (from, to) => board.move(reply.cells[index], (reply.serial + index) % SERIAL_LIMIT, from, to);
      const begin = () => move(CellState.OFFERED, CellState.STARTED);
      const finish = () => move(CellState.STARTED, CellState.DONE);
      return { id: idAt(region, offset), begin, finish, run: () => begin() && finish() };
    });
  };
  const push = (count, options, bodyBytes = 5) =>
    range(count).map(() => rig.push(clients[0], 'jobs', bodyBytes, options));
  const stats = () => rig.turn(statsCall('jobs'))[0].queues[0][1];
  return { rig, clients, take, push, stats };
}

const run = (jobs) => jobs.filter((job) => job.run()).map(({ id }) => id);

test.each([false, true])(
  'order and the rate limit hold when the clock goes back an hour and on a day (restarts: %s)',
  async (restarts) => {
    const { rig, clients, take, push } = await start();
    rig.turnMs = 10;
    const ids = push(400, { delayMs: 1000 });
    const [later] = push(1, { delayMs: HOUR_MS });
    rig.wallMs += 1000;
    const done = [];
    for (const jumpMs of [0, -HOUR_MS, 24 * HOUR_MS]) {
      rig.wallMs += jumpMs;
      if (restarts) rig.restart();
      const second = range(100).flatMap(() => run(take(clients[0], 50, { concurrency: 50, maxPerSecond: 100 })));
      // A restart earns no burst.
      expect(second.length).toBeGreaterThanOrEqual(restarts ? 99 : 100);
      expect(second.length).toBeLessThanOrEqual(105);
      done.push(...second);
    }
    done.push(...run(take(clients[0], 500, { concurrency: 500 })));
    expect(done).toEqual([...ids, later]);
  },
);

test('a delay is never cut short by a clock that goes back', async () => {
  const { rig, clients, take, push } = await start();
  const ids = push(1, { delayMs: 1000 });
  for (const jumpMs of [-HOUR_MS, HOUR_MS, 999]) {
    rig.wallMs += jumpMs;
    expect(take(clients[0], 1)).toEqual([]);
  }
  rig.wallMs += 1;
  expect(run(take(clients[0], 1))).toEqual(ids);
});

test('a message that comes due in its lane does not overtake an earlier one that is already delayed', async () => {
  const { rig, clients, take, push } = await start();
  const ids = push(1, { delayMs: 1000 });
  rig.turn();
  ids.push(...push(1, { delayMs: 1000 }));
  rig.wallMs += 1000;
  expect(run(take(clients[0], 2, { concurrency: 2 }))).toEqual(ids);
});

test("a blocked consumer's prefetched jobs do not wait for the backlog to end", async () => {
  const { clients, take, push } = await start();
  const ids = push(1000);
  const [running] = take(clients[0], 10);
  running.begin();
  const done = range(60).flatMap(() => run(take(clients[1], 1)));
  expect(done.toSorted()).toEqual(ids.slice(1, 61));
});

test('an urgent job behind a slow one goes to a consumer that is working through plain ones', async () => {
  const { clients, take, push } = await start();
  push(1000);
  const [, urgent] = push(2, { priority: -1 });
  take(clients[0], 10)[0].begin();
  expect(range(4).flatMap(() => run(take(clients[1], 1)))).toContain(urgent);
});

test('two consumers that are slow to see their offers do not take a job from each other for ever', async () => {
  const { rig, clients, take, push } = await start();
  const LAG_TURNS = 10;
  const ids = push(1);
  const inboxes = clients.map(() => ({ jobs: [], readAtMs: 0 }));
  const done = [];
  for (let turn = 0; turn < 500 && done.length === 0; turn++) {
    const inbox = inboxes[turn % 2];
    if (inbox.jobs.length === 0)
      Object.assign(inbox, { jobs: take(clients[turn % 2], 1), readAtMs: rig.steadyMs + LAG_TURNS * rig.turnMs });
    else if (rig.steadyMs >= inbox.readAtMs) done.push(...run(inbox.jobs.splice(0)));
    else rig.turn();
  }
  expect(done).toEqual(ids);
});

test('a queue is not empty when its last job pushes another and finishes in the middle of a turn', async () => {
  const { rig, clients, take, push } = await start();
  push(1);
  const [parent] = take(clients[0], 1);
  const empty = ['empty', { queue: 'jobs', delayedToo: true }];
  const { answer } = Service.prototype;
  Service.prototype.answer = function (...call) {
    Service.prototype.answer = answer;
    push(1);
    parent.run();
    this.jobs.collect();
    return answer.apply(this, call);
  };
  expect(rig.turn(empty)).toEqual([undefined]);
  expect(run(take(clients[0], 1))).toHaveLength(1);
  expect(rig.turn(empty)).toEqual([null]);
});

test.each([{ ttlMs: 1000 }, { delayMs: 1000 }])(
  'one turn moves only part of a large backlog whose time has come: %o',
  async (options) => {
    const { rig, clients, take, push, stats } = await start();
    for (const _ of range(60)) {
      push(1, options, 2 ** 20);
      rig.turn();
    }
    const [last] = push(1, { priority: 1 });
    rig.wallMs += 1000;
    take(clients[0], options.ttlMs ? 1 : 0);
    const { dropped, delayed } = stats();
    expect(options.ttlMs ? dropped : 60 - delayed).toBeLessThan(30);
    const done = range(70).flatMap(() => run(take(clients[0], 1)));
    expect([done.length, done.at(-1)]).toEqual([options.ttlMs ? 1 : 61, last]);
  },
);

test("an urgent suspect that waits for another queue's suspect takes no offer back until it can run", async () => {
  const { rig, clients, take, push } = await start();
  const [client] = clients;
  const other = { queue: 'other', consumer: 2 };
  const [urgent] = push(1, { priority: -1 });
  rig.push(client, 'other', 5);
  for (const _ of range(2)) {
    for (const settings of [{}, other]) {
      const doomed = rig.connect(3);
      take(doomed, 1, settings)[0].begin();
      rig.kill(doomed);
    }
  }
  const [rival] = take(client, 1, other);
  rival.begin();
  const ids = push(4);
  const offers = take(client, 4);
  rig.turn();
  expect(run(offers.slice(0, 2))).toEqual(ids.slice(0, 2));
  rival.finish();
  rig.turn();
  expect(run(offers.slice(2))).toEqual([]);
  expect(run(take(client, 4))).toEqual([urgent]);
});
