import { expect, test } from 'vitest';
import { openStore } from '../support/store.js';

test('messages that are pushed just after a large one are found by their ids', async () => {
  const { store } = await openStore();
  const queue = store.queue('jobs');
  const ids = queue.pushMany(['x'.repeat(50_000), 'a', 'b']);
  expect((await queue.get(ids[1]))?.data).toBe('a');
  expect(await queue.cancel(ids[2])).toBe(true);
});
