import { expect, test } from 'vitest';
import { Keys } from '../../dist/engine/keys/keys.js';
import { queueKeyOf } from '../../dist/ring/envelope.js';
import { PARKED_RANK } from '../../dist/wal/block.js';
import { Budget, ROWS_PER_TURN } from '../../dist/wal/context.js';
import { newKeysTally } from '../../dist/wal/schema.js';
import { Table } from '../../dist/wal/tables.js';
import { FAILURE, idsOf, jobsIn, queue, rigged } from './rigged.js';

/** The second of a group's three jobs, offered where it is parked. */
async function offered() {
  const world = await rigged();
  const ids = [0, 1, 2].map(() => world.push({ group: 'g' }));
  world.run().forEach(world.finish);
  const [job] = world.take();
  expect([job.id, world.client.board.read(job.cell).rank]).toEqual([ids[1], PARKED_RANK]);
  return { ...world, ids, job };
}

function drain({ run, finish, rig, stats }) {
  const ids = [];
  for (let jobs = run(); jobs.length > 0; jobs = run()) {
    ids.push(idsOf(jobs));
    jobs.forEach(finish);
  }
  expect(stats().usedBytes).toBe(0);
  expect([rig.verify().problems, rig.errors]).toEqual([[], []]);
  return ids;
}

test.each([
  ['a power cut takes its lease', ({ client, job, rig }) => [client.board.clear(job.cell), rig.restart()]],
  ['the engine is replaced', ({ rig }) => rig.restart()],
  ['its consumer leaves', ({ rig, client: { holder } }) => rig.turn(['leave', { queue, consumer: 1, holder }])],
  [
    'it fails',
    ({ rig, job, start }) => start(job) && rig.turn(['failJob', { ...job, failure: FAILURE, retryInMs: 0 }]),
  ],
])('a job that is leased while parked keeps its turn when %s', async (_, upset) => {
  const world = await offered();
  upset(world);
  expect(drain(world)).toEqual([[world.ids[1]], [world.ids[2]]]);
});

test('while it runs it is active, holds up its group and keeps no engine busy, also over a restart', async () => {
  const world = await offered();
  const { rig, job, ids } = world;
  world.start(job);
  for (const _ of [0, 1]) {
    expect(world.take()).toEqual([]);
    expect(world.stats()).toMatchObject({ active: 1, waiting: 1 });
    expect(rig.engine.runTurn()).not.toBe('busy');
    rig.restart();
  }
  world.finish(job);
  expect(drain(world)).toEqual([[ids[2]]]);
});

test('an offer from a turn that did not commit does not give its job the turn', async () => {
  const world = await rigged();
  const ids = [0, 1].map(() => world.push({ group: 'g' }));
  const [first] = world.run();
  world.rig.dieInTurn('before', ['finishJob', first], world.ask());
  world.rig.restart();
  expect(world.take()).toEqual([]);
  world.finish(first);
  expect(drain(world)).toEqual([[ids[1]]]);
});

test('it stands behind the line of its priority, and before less urgent jobs', async () => {
  const { push, run, finish } = await rigged();
  const [, head] = [0, 1].map(() => push({ group: 'g' }));
  run().forEach(finish);
  const [late, plain, urgent] = [1, 0, -1].map((priority) => push({ priority }));
  expect(idsOf([...run(), ...run()])).toEqual([urgent, plain, head, late]);
});

test('one that is buried and retried in the turn that lets it go joins the back of its group', async () => {
  const world = await rigged();
  const ids = [0, 1, 2].map(() => world.push({ group: 'g' }));
  world.run().forEach(world.finish);
  world.rig.turn(['bury', { queue, ids: [ids[1]], failure: FAILURE }], ['retryDead', { queue, ids: [ids[1]] }]);
  expect(drain(world)).toEqual([[ids[2]], [ids[1]]]);
});

test('a member that a turn had no time for is reached behind more pages of long runs than a turn reads', async () => {
  const { rig } = await rigged();
  const keys = new Keys({ rows: rig.rows }, 1, newKeysTally());
  const tickets = Array.from({ length: 500 * (ROWS_PER_TURN + 20) }, (_, ticket) => ticket);
  // About one in each page runs on.
  const held = new Set(tickets.filter((ticket) => ticket % 500 === 0));
  keys.leaveOver([...tickets, tickets.length]);
  for (const ticket of tickets) if (!held.has(ticket)) keys.endParkedLease(ticket, false);
  expect([0, 1].flatMap(() => keys.takeUnblocked(new Budget(2 ** 20), held))).toEqual([tickets.length]);
});

test('while it runs it stays ahead of an older letter that was retried, also through a salvage', async () => {
  const world = await rigged();
  const { rig, run } = world;
  const ids = [0, 1].map(() => world.push({ group: 'g' }));
  const [, grant] = rig.turn(['failJob', { ...run()[0], failure: FAILURE }], world.ask());
  const [job] = jobsIn(grant).filter(world.start);
  expect(world.client.board.read(job.cell).rank).toBe(PARKED_RANK);
  rig.turn(['retryDead', { queue, ids: [ids[0]] }]);
  const key = [Table.QUEUE, queueKeyOf(queue)];
  rig.rows.transact(() => rig.rows.putJson(key, { ...rig.rows.getJson(key), isUnlinked: true }));
  rig.restart();
  expect([...run(), ...run()]).toEqual([]);
  world.finish(job);
  expect(drain(world)).toEqual([[ids[0]]]);
});
