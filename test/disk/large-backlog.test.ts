import { expect, test } from 'vitest';
import { IMPORT_MEMORY } from '../support/memory.js';
import { startScript } from '../support/script.js';
import { tempFolder } from '../support/store.js';

const COUNT = 5_000_000;
const flags = ['--max-old-space-size=64'];

const FILL = `
  import { open } from 'spillway';
  const store = await open({ path: JSON.parse(process.env.INPUT).path, maxWaitMs: 60_000 });
  const queue = store.queue('q');
  const body = Buffer.alloc(64);
  for (let number = 0; number < ${COUNT}; number++) {
    body.writeUInt32LE(number);
    queue.push(body);
  }
  await store.close();
`;

const DRAIN = `
  ${IMPORT_MEMORY}
  import { open } from 'spillway';
  const store = await open(JSON.parse(process.env.INPUT));
  const queue = store.queue('q');
  let inOrderCount = 0;
  let peakMiB = 0;
  const send = async (messages) => {
    for (const { bytes } of messages) if (bytes.readUInt32LE() === inOrderCount) inOrderCount++;
    peakMiB = Math.max(peakMiB, anonymousBytes() / 2 ** 20);
  };
  queue.forward({ send }, { initialPerSecond: Infinity, batchSize: 5000 });
  await queue.onEmpty();
  await store.close();
  console.log(JSON.stringify({ inOrderCount, peakMiB }));
`;

test('5 million stored messages, 500 MB, open and drain under a 64 MB heap limit', { timeout: 300_000 }, async () => {
  const path = tempFolder();
  const filler = startScript(FILL, { path }, { flags });
  expect(await filler.ended, filler.stderr).toMatchObject({ code: 0 });
  const drainer = startScript(DRAIN, { path }, { flags });
  expect(await drainer.ended, drainer.stderr).toMatchObject({ code: 0 });
  const { inOrderCount, peakMiB } = JSON.parse(drainer.lines[0]);
  expect(inOrderCount).toBe(COUNT);
  // The heaps and buffers of the application and of its engine. The mapped file is not in it.
  expect(peakMiB).toBeLessThan(300);
});
