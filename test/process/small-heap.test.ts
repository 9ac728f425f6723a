import v8 from 'node:v8';
import { expect, onTestFinished, test, vi } from 'vitest';
import { fitHeapTo } from '../../dist/engine/small-heap.js';

test('the engine keeps its heap small while a forwarder reads ahead, but not beside a consumer', async () => {
  const setFlags = vi.spyOn(v8, 'setFlagsFromString').mockImplementation(() => {});
  onTestFinished(() => setFlags.mockRestore());
  const isSmall = () => setFlags.mock.calls.map(([flags]) => !flags.includes('--no-'));
  const takeBatch = (holding) => fitHeapTo({ name: 'takeBatch', request: { holding } });
  takeBatch([]);
  expect(isSmall()).toEqual([]);
  for (const number of [1, 2]) takeBatch([{ number }]);
  expect(isSmall()).toEqual([true]);
  await expect.poll(isSmall, { timeout: 20_000 }).toEqual([true, false]);
  fitHeapTo({ name: 'takeJobs', request: {} });
  takeBatch([{ number: 3 }]);
  expect(isSmall()).toEqual([true, false]);
});
