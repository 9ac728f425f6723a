import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';

test('a reply that waits for a blocked process is not changed by what the engine reads meanwhile', async () => {
  const path = tempFolder();
  const goPath = join(tempFolder(), 'go');
  const { store } = await openStore({ path });
  for (const name of ['seen', 'other'])
    for (const n of range(20_000)) store.queue(name).push(`${name} ${n}`.padEnd(400));
  await store.stats();
  const script = startScript(
    `import { existsSync, writeSync } from 'node:fs';
    import { open } from 'spillway';
    const { path, goPath } = JSON.parse(process.env.INPUT);
    const store = await open({ path });
    await store.stats();
    const page = store.queue('seen').pages()[Symbol.asyncIterator]().next();
    for (let step = 0; step < 100; step++) await null;
    writeSync(1, 'asked\\n');
    while (!existsSync(goPath)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5);
    const { value } = await page;
    const isRight = value.every(({ data }, n) => data === ('seen ' + n).padEnd(400));
    console.log(isRight && value.length > 2000 ? 'right' : 'wrong');
    await store.close();`,
    { path, goPath },
  );
  await script.printed('asked');
  await store.stats();
  store.queue('other').forward({ send: async () => {} }, { initialPerSecond: Infinity });
  await store.queue('other').onEmpty();
  writeFileSync(goPath, '');
  await script.ended;
  expect(script.lines).toEqual(['asked', 'right']);
});
