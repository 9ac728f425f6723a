/** One consumer of the queue `jobs`, played by hand against an engine that the test turns. */
import { onTestFinished } from 'vitest';
import { mapRecords, toStoredMessage } from '../../dist/client/messages.js';
import { CellState, SERIAL_LIMIT } from '../../dist/ipc/board.js';
import { Rig, statsCall } from '../model/rig.js';

export const queue = 'jobs';
export const FAILURE = { name: 'Error', message: 'no' };

export function jobsIn(grant) {
  if (!grant) return [];
  const ids = mapRecords(Buffer.concat(grant.records), (region, at) => toStoredMessage(region, at, 'waiting').id);
  return ids.map((id, index) => ({ id, cell: grant.cells[index], serial: (grant.serial + index) % SERIAL_LIMIT }));
}

export const idsOf = (jobs) => jobs.map(({ id }) => id);

export async function rigged() {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.turn();
  const client = rig.connect(1);
  const move = (from, to) => (job) => client.board.move(job.cell, job.serial, from, to);
  const ask = (settings = {}, { holder, pid } = client) => [
    'takeJobs',
    { queue, consumer: 1, holder, pid, count: 9, concurrency: 9, attempts: 3, maxPerSecond: Infinity, ...settings },
  ];
  const take = (...settings) => jobsIn(rig.turn(ask(...settings))[0]);
  const start = move(CellState.OFFERED, CellState.STARTED);
  return {
    rig,
    client,
    ask,
    take,
    start,
    finish: move(CellState.STARTED, CellState.DONE),
    /** Starts all that it can get. */
    run: (...settings) => take(...settings).filter(start),
    push: (options) => rig.push(client, queue, 10, options),
    stats: () => rig.turn(statsCall(queue))[0].queues[0][1],
  };
}
