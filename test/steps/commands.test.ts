import { expect, test } from 'vitest';
import { abandoned, spillway, tempFile } from '../cli/support.js';
import { childrenIn, take } from './support.js';

test('peek shows how far a parent has got, and its line cannot be pushed without the ends of its children', async () => {
  const path = await abandoned(async (store) => {
    store.queue('imports').push('parent', { children: childrenIn('chunks', 2) });
    await take(store.queue('chunks'), 2, (job) => {
      job.progress({ rows: 5 });
      return job.data ? job.bury('no') : job.ack();
    });
  });
  expect((await spillway(['peek', path, 'imports'])).stdout).toContain(
    'children: 1 completed, 1 dead and 0 gone, of 2',
  );
  expect((await spillway(['dead', path, 'chunks'])).stdout).toContain('progress: {"rows":5}');
  const { stdout } = await spillway(['peek', path, 'imports', '--json']);
  expect((await spillway(['push', path, 'copy', tempFile(stdout)])).stderr).toMatch(/only spillway export prints/);
});
