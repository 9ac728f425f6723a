import { expect, onTestFinished, test, vi } from 'vitest';
import { Timers } from '../../dist/engine/queues/timers.js';
import { Rig, statsCall } from './rig.js';

async function start() {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.turn(['flush', {}]);
  const client = rig.connect(1);
  rig.push(client, 'q', 10);
  return { rig, client };
}

const bug = (place) => ({
  code: 'ERR_INTERNAL',
  message: expect.stringMatching(new RegExp(`TypeError[^]*at .*${place}`)),
});

test('a call that meets a bug fails alone, with the stack, and the store goes on', async () => {
  const { rig, client } = await start();
  expect(rig.turn(['retryDead', { queue: 'q', ids: null }])).toEqual([undefined]);
  expect(rig.errors).toEqual([bug('by-id')]);
  expect(rig.push(client, 'q', 10)).toBeDefined();
  expect(rig.turn(statsCall('q'))[0].messages.waiting).toBe(2);
});

test('a bug elsewhere in a turn ends the engine as what it is, and loses nothing', async () => {
  const { rig } = await start();
  vi.spyOn(Timers.prototype, 'advance').mockImplementationOnce(() => null.field);
  expect(() => rig.turn()).toThrow(expect.objectContaining(bug('bugs.test')));
  rig.restart();
  expect(rig.turn(statsCall('q'))[0].messages.waiting).toBe(1);
  expect(rig.errors).toEqual([]);
});
