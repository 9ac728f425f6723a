import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { directory } from 'spillway/handoff';
import { expect, test } from 'vitest';
import { unowned, valuesIn } from '../process/support.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { emptied, hastyBuild, namesIn } from './support.js';

const COUNT = 3000;

/** It kills itself at the request that `killAt` matches: before it, or once it has had its effect. */
const INSTANCE = `
  const { build, path, place, pushCount = 0, killAt = '^$', isAfter, closes, consumes, maxBytes } = JSON.parse(process.env.INPUT);
  const { open } = await import(build + '/index.js');
  const inner = (await import(build + '/handoff/index.js')).directory(place);
  const handoff = { description: place, list: (signal) => inner.list(signal) };
  let turn = Promise.resolve();
  for (const method of ['read', 'create', 'delete'])
    handoff[method] = (name, ...rest) => (turn = turn.catch(() => {}).then(async () => {
      const isFatal = new RegExp(killAt).test(method + ' ' + name);
      if (isFatal && !isAfter) process.kill(process.pid, 'SIGKILL');
      const result = await inner[method](name, ...rest);
      if (isFatal) process.kill(process.pid, 'SIGKILL');
      return result;
    }));
  const store = await open({ path, handoff, maxBytes });
  store.on('error', ({ message }) => console.log(message));
  const queue = store.queue('q');
  for (let number = 0; number < pushCount; number++) queue.push(number);
  if (consumes) queue.consume(({ data }) => console.log(data));
  if (closes) console.log(JSON.stringify(await store.close()));
  else setInterval(() => {}, 1000);
`;

function setUp() {
  const place = join(tempFolder(), 'place');
  const build = hastyBuild();
  const start = (input) => {
    const path = input.path ?? join(tempFolder(), 'store');
    return Object.assign(startScript(INSTANCE, { build, place, ...input, path }), { path });
  };
  const run = async (input) => {
    const instance = start(input);
    expect(await instance.ended, instance.stderr).toMatchObject(
      input.killAt ? { code: expect.toBeOneOf([null, 1]) } : { code: 0 },
    );
    await unowned(instance.path);
    return instance;
  };
  return { handoff: directory(place), start, run };
}

const numbersOf = ({ lines }) => lines.map(Number).filter((number) => number >= 0);

test('a kill midway keeps the parts that were finished, for a store that has seen the silence', async () => {
  const { handoff, start, run } = setUp();
  const { path } = await run({ pushCount: COUNT, closes: true, killAt: 'create .*2.part' });
  rmSync(path, { recursive: true });
  const taker = start({ consumes: true });
  await emptied(handoff);
  await expect.poll(() => taker.lines.length).toBeGreaterThan(COUNT / 5);
  expect(new Set(numbersOf(taker)).size).toBe(taker.lines.length);
});

test.each([
  ['before the first manifest', 'create .*0.manifest', false],
  ['after a part', 'create .*1.part', true],
  ['when all is written', 'create .*1.manifest', true],
  ['when the store is empty', 'create .*2.manifest', false],
  ['when the backlog is free', 'create .*2.manifest', true],
])('a leaver that is killed %s and opened again has each message once', async (_, killAt, isAfter) => {
  const { handoff, run } = setUp();
  const { path } = await run({ pushCount: COUNT, closes: true, killAt, isAfter });
  const { store } = await openStore({ path, handoff });
  await emptied(handoff);
  expect(await valuesIn(store.queue('q'))).toEqual(range(COUNT));
});

test.each([
  ['as it claims', 'create .*manifest', true],
  ['between two parts', 'read .*2.part', false],
  ['as it deletes', 'delete .*1.part', true],
])('a taker that is killed %s and opened again has each message once', async (_, killAt, isAfter) => {
  const { handoff, run } = setUp();
  await run({ pushCount: COUNT, closes: true });
  const { path } = await run({ killAt, isAfter });
  const { store } = await openStore({ path, handoff });
  await emptied(handoff);
  expect(await valuesIn(store.queue('q'))).toEqual(range(COUNT));
});

test('a taker that goes with its folder loses none of the backlog, and one that lives keeps it', async () => {
  const { handoff, start, run } = setUp();
  await run({ pushCount: COUNT, closes: true });
  const [first] = await namesIn(handoff).then((names) => names.filter((name) => name.endsWith('manifest')));
  const holder = start({ maxBytes: 100_000 });
  await expect.poll(() => namesIn(handoff)).not.toContain(first);
  const rival = start({ consumes: true });
  // The holder renews its hold more often than the silence would take.
  const generation = async () =>
    Number((await namesIn(handoff)).find((name) => name.endsWith('manifest'))?.split('.')[1]);
  await expect.poll(generation).toBeGreaterThan(20);
  expect(rival.lines).toEqual([]);
  await holder.kill();
  await unowned(holder.path);
  rmSync(holder.path, { recursive: true });
  await expect.poll(() => numbersOf(rival)).toEqual(range(COUNT));
  await emptied(handoff);
});
