import { expect, test } from 'vitest';
import { need } from '../support/need.js';
import { startScript } from '../support/script.js';
import { tempFolder } from '../support/store.js';

const SOURCE = `import { open } from 'spillway';
  const { path, action } = JSON.parse(process.env.INPUT);
  const store = (await open({ path, laneBytes: 2 ** 20, maxWaitMs: 30_000 })).on('error', () => {});
  const [imports, chunks] = [store.queue('imports'), store.queue('chunks')];
  const children = Array.from({ length: 1000 }, (_, value) => ({ queue: chunks, value }));
  while (imports.tryPush(0, { children })) await store.flush().catch(() => {});
  if (action === 'purge') await chunks.purge({ state: 'waiting' });
  chunks.consume(() => 'x'.repeat(48), { concurrency: 100 });
  // The last family is still in its lane, so onEmpty would wait for room.
  while ((await chunks.stats()).waiting > 0) await new Promise((resolve) => setTimeout(resolve, 50));
  process.exit();`;

test.each(['purge', 'consume'])('children that have filled the disk can all leave: %s', async (action) => {
  need('Linux');
  const script = startScript(
    SOURCE,
    { path: tempFolder(), action },
    { prefix: ['prlimit', `--fsize=${16 * 2 ** 20}`] },
  );
  expect(await script.ended, script.stderr).toEqual({ code: 0, signal: null });
});
