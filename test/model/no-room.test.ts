/** A disk with no room for a second copy of a large message, on the engine turned by hand. */
import { expect, onTestFinished, test, vi } from 'vitest';
import { mapRecords } from '../../dist/client/messages.js';
import { CellState } from '../../dist/ipc/board.js';
import { ticketAt } from '../../dist/ring/record.js';
import { Rows } from '../../dist/wal/rows.js';
import { range } from '../support/store.js';
import { Rig, statsCall } from './rig.js';

const LARGE_BYTES = 100_000;

async function start() {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.turn();
  const client = rig.connect(1, 2 ** 20);
  /** Unlike a call made by `rig.turn`, it stands until it is answered. Its reply is put in the list. */
  const submit = (name, request) => {
    const replies = [];
    rig.engine.submit({ name, request, reply: (reply) => replies.push(reply), fail: (error) => replies.push(error) });
    return replies;
  };
  const wait = (forMs) => {
    for (const _ of range(Math.ceil(forMs / rig.turnMs))) rig.turn();
  };
  const batchOf = (queue, settings = {}) => ({
    queue,
    epoch: 'e',
    holder: client.holder,
    number: 1,
    count: 10,
    ...settings,
  });
  const jobsFor = ({ holder, pid }, attempts = 3) => ({
    queue: 'q',
    consumer: 1,
    holder,
    pid,
    count: 1,
    concurrency: 1,
    attempts,
    maxPerSecond: Infinity,
  });
  const crashInJob = () => {
    const doomed = rig.connect(2);
    const [{ cells, serial }] = rig.turn(['takeJobs', jobsFor(doomed)]);
    doomed.board.move(cells[0], serial, CellState.OFFERED, CellState.STARTED);
    rig.kill(doomed);
  };
  return { rig, client, submit, wait, batchOf, jobsFor, crashInJob };
}

/** Returns what makes room again. */
function fillDisk() {
  const { put } = Rows.prototype;
  const spy = vi.spyOn(Rows.prototype, 'put').mockImplementation(function (key, bytes) {
    if (bytes.length >= LARGE_BYTES) throw Object.assign(new Error('No space left'), { code: 'ENOSPC' });
    put.call(this, key, bytes);
  });
  onTestFinished(() => spy.mockRestore());
  return () => spy.mockRestore();
}

const statsOf = (rig) => rig.turn(statsCall('q'))[0].queues.find(([name]) => name === 'q')[1];

test('a refused message whose dead letter has no room is not settled with the rest of its batch', async () => {
  const { rig, client, submit, wait, batchOf } = await start();
  for (const bodyBytes of [LARGE_BYTES, 5]) rig.push(client, 'q', bodyBytes);
  const [{ epoch, number, records }] = rig.turn(['takeBatch', batchOf('q')]);
  const [refused] = mapRecords(Buffer.concat(records), ticketAt);
  const makeRoom = fillDisk();
  const failures = [{ name: 'Error', message: 'Too large.' }];
  submit('settle', { queue: 'q', batch: { epoch, number }, tickets: [refused], failures });
  submit('settle', { queue: 'q', batch: { epoch, number } });
  wait(1500);
  expect(rig.errors).toMatchObject([{ code: 'ERR_DISK_FULL' }]);
  makeRoom();
  wait(1500);
  expect(statsOf(rig)).toMatchObject({ totals: { delivered: 1, dead: 1 } });
});

test.each([
  [
    'a delayed message for a broker that does its own delaying',
    { delayMs: 60_000 },
    ({ submit, batchOf }) => submit('takeBatch', batchOf('q', { sendEarly: true })),
    { active: 1 },
  ],
  [
    'a delayed message that such a broker has left in line',
    { delayMs: 60_000 },
    ({ rig, submit, batchOf }) => {
      rig.turn(['takeBatch', batchOf('q', { sendEarly: true })], ['rewind', { queue: 'q', epoch: 'e' }]);
      submit('takeBatch', batchOf('q'));
    },
    { delayed: 1 },
  ],
  ['a job whose consumer has died', {}, ({ crashInJob }) => crashInJob(), { totals: { retried: 1 } }],
  [
    'a job that has crashed for the last time',
    {},
    ({ rig, client, submit, jobsFor, crashInJob }) => {
      crashInJob();
      rig.turn();
      submit('takeJobs', jobsFor(client, 1));
    },
    { dead: 1 },
  ],
])('other queues drain while there is no room to move %s', async (_, options, askForMove, moved) => {
  const scene = await start();
  const { rig, client, submit, wait, batchOf } = scene;
  rig.push(client, 'q', LARGE_BYTES, options);
  rig.push(client, 'other', 5);
  rig.turn();
  askForMove(scene);
  const makeRoom = fillDisk();
  const replies = submit('takeBatch', batchOf('other'));
  wait(1500);
  expect(rig.errors).toMatchObject([{ code: 'ERR_DISK_FULL' }]);
  expect(replies).toMatchObject([{ number: 1 }]);
  makeRoom();
  wait(1500);
  expect(statsOf(rig)).toMatchObject(moved);
});
