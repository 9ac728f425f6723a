import { expect, onTestFinished, test } from 'vitest';
import { CellState } from '../../dist/ipc/board.js';
import { range } from '../support/store.js';
import { Rig } from './rig.js';

test.each(['cancel', 'bury'])('a pause takes back every prefetched job, also in the turn of a %s', async (call) => {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.turn();
  const client = rig.connect(1);
  const ids = range(4).map(() => rig.push(client, 'q', 10));
  const taker = {
    queue: 'q',
    consumer: 1,
    holder: client.holder,
    pid: 1,
    count: 4,
    concurrency: 4,
    attempts: 1,
    maxPerSecond: Infinity,
  };
  const [{ cells }] = rig.turn(['takeJobs', taker]);
  expect(cells).toHaveLength(4);

  const request = call === 'cancel' ? { job: { id: ids[2] } } : { ids: [ids[2]] };
  rig.turn([call, { queue: 'q', ...request }], ['pause', { queue: 'q', paused: true }]);
  expect(rig.errors).toEqual([]);
  expect(cells.map((cell) => client.board.state(cell))).not.toContain(CellState.OFFERED);
});
