import { describe, expect, test, vi } from 'vitest';
import { scheduleOf } from '../../dist/client/jobs/schedules.js';
import { CellState } from '../../dist/ipc/board.js';
import { Kind } from '../../dist/ring/envelope.js';
import { FAILURE, jobsIn, queue, rigged } from './rigged.js';

const FAULTS = {
  'is killed'(rig) {
    rig.dieInTurn('before');
    rig.restart();
  },
  'fails to commit'(rig) {
    const transact = rig.rows.transact.bind(rig.rows);
    vi.spyOn(rig.rows, 'transact').mockImplementationOnce((work) =>
      transact(() => {
        work();
        throw Object.assign(new Error('Input/output error'), { code: 5 });
      }),
    );
    rig.turn();
  },
};

/** A waking turn with these calls ends in the fault. Returns the jobs that started before that. */
function startedBefore(fault, { rig, start }, ...requests) {
  const started = [];
  const reply = (grant) => grant?.cells && started.push(...jobsIn(grant).filter(start));
  const calls = requests.map(([name, request]) => ({ name, request, reply, fail: () => {} }));
  const { engine } = rig;
  for (const call of calls) engine.submit(call);
  rig.isWaking = true;
  FAULTS[fault](rig);
  rig.isWaking = false;
  for (const call of calls) engine.cancel(call);
  return started;
}

/** Long enough for the lanes to be read again. */
function recover({ rig }) {
  rig.steadyMs += 1000;
  rig.turn();
}

/** Each makes one job ready, and returns the calls that its turn needs for that. */
const SOURCES = {
  'a push': ({ push }) => push() && [],
  'a tick'({ rig }) {
    rig.turn(['schedule', { queue, ...scheduleOf('tick', { everyMs: 1000 }, Kind.raw, 'x', {}, 100) }]);
    rig.wallMs += 1000;
    return [];
  },
  'a retried dead letter'({ rig, push }) {
    const ids = [push()];
    rig.turn(['bury', { queue, ids, failure: FAILURE }]);
    return [['retryDead', { queue, ids }]];
  },
  'a job that is pushed and promoted': ({ push }) => [['promote', { queue, id: push({ delayMs: 60_000 }) }]],
  "a message of a dead forwarder's batch"({ rig, push }) {
    push();
    const forwarder = rig.connect(2);
    rig.turn(['takeBatch', { queue, holder: forwarder.holder, epoch: 'e', number: 1, count: 1, onceOnly: true }]);
    rig.kill(forwarder);
    rig.turn();
    return [];
  },
};

describe.each(Object.keys(FAULTS))('when a waking engine %s', (fault) => {
  test.each(Object.keys(SOURCES))('%s runs once', async (source) => {
    const world = await rigged();
    const calls = SOURCES[source](world);
    const eager = startedBefore(fault, world, ...calls, world.ask());
    eager.forEach(world.finish);
    recover(world);
    world.rig.turn(...calls);
    expect([eager.length, world.run().length]).toEqual(source === 'a push' ? [1, 0] : [0, 1]);
  });

  test("a new consumer's first job leaves its result", async () => {
    const world = await rigged();
    const id = world.push();
    const settings = { keepResultsMs: 60_000 };
    const finish = ({ cell, serial }) => world.client.board.move(cell, serial, CellState.STARTED, CellState.DONE_KEPT);
    startedBefore(fault, world, world.ask(settings)).forEach(finish);
    recover(world);
    world.run(settings).forEach(finish);
    expect(world.rig.turn(['get', { queue, job: { id } }])).toMatchObject([{ state: 'completed' }]);
  });

  test('a job that started eagerly and whose consumer dies uses one attempt', async () => {
    const world = await rigged();
    world.push();
    expect(startedBefore(fault, world, world.ask())).toHaveLength(1);
    world.rig.kill(world.client);
    recover(world);
    expect(world.stats()).toMatchObject({ waiting: 1, active: 0, totals: { pushed: 1, retried: 1 } });
  });

  test('a purge passes over a job that started eagerly, and a cancel aborts it', async () => {
    const world = await rigged();
    const id = world.push();
    const [{ cell }] = startedBefore(fault, world, world.ask());
    world.rig.steadyMs += 1000;
    const purge = ['sweep', { queue, action: 'purge', state: 'waiting' }];
    expect(world.rig.turn(purge, ['cancel', { queue, job: { id } }])).toMatchObject([{ count: 0 }, true]);
    expect([world.rig.revoked, world.run()]).toEqual([[cell], []]);
  });
});

test('maxConcurrency holds while the lanes cannot be stored', async () => {
  const world = await rigged();
  const settings = { maxConcurrency: 1 };
  world.push({ delayMs: 1000 });
  world.take(settings);
  world.push();
  const eager = startedBefore('fails to commit', world, world.ask(settings));
  world.rig.wallMs += 1000;
  expect([...eager, ...world.run(settings)]).toHaveLength(1);
});

test('a job that started eagerly is aborted if its engine dies just after cancelling it, however full the lanes', async () => {
  const world = await rigged();
  const { rig } = world;
  const id = world.push();
  rig.isWaking = true;
  const [job] = world.run();
  rig.dieInTurn('after', ['cancel', { queue, job: { id } }]);
  const pusher = rig.connect(2, 2 ** 25);
  for (let count = 0; count < 1000; count++) rig.push(pusher, 'other', 10_000);
  rig.restart();
  rig.turn();
  // This is when its consumer connects, and looks at the board.
  expect(world.client.board.holds(job.cell, job.serial)).toBe(true);
  rig.turn();
  expect(rig.revoked).toEqual([job.cell]);
});

test('a grant that starts eagerly overtakes none that waits for the commit', async () => {
  const { rig, push, ask } = await rigged();
  const ids = [push({ group: 'g' }), push()];
  const arrived = [];
  const reply = (grant) => arrived.push(jobsIn(grant)[0].id);
  for (const [name, request] of [ask({ count: 1 }), ask({ count: 1 })]) rig.engine.submit({ name, request, reply });
  rig.engine.runTurn(true);
  expect(arrived).toEqual(ids);
});
