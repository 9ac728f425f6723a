import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { verify } from '../../dist/recovery/index.js';
import { need } from '../support/need.js';
import { ownerPid } from '../support/owner.js';
import { startScript } from '../support/script.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { faultyBuild } from './builds.js';
import { isRunning, RACE_TIMEOUT_MS, repeat, startPeer, storedIn, times, unowned } from './support.js';

const PRELUDE = `
  const { open } = await import('spillway');
  const { writeSync } = await import('node:fs');
  const say = (word) => writeSync(1, word + '\\n');
  const { path, count } = JSON.parse(process.env.INPUT);
  const store = await open({ path, maxWaitMs: 20_000, laneBytes: 2 ** 18 });
  const queue = store.queue('q');`;

/** Runs `source` after the prelude, on the main thread or on a worker that is alone in opening the store. */
function start(thread, source, input) {
  const program = PRELUDE + source;
  if (thread === 'main thread') return startScript(program, input);
  const wrapped = JSON.stringify(`(async () => { ${program} })()`);
  return startScript(
    `import { Worker } from 'node:worker_threads'; new Worker(${wrapped}, { eval: true, execArgv: [] });`,
    input,
  );
}

async function exitCodeOf({ child, ended }) {
  await expect.poll(() => child.exitCode ?? child.signalCode ?? 'still running').not.toBe('still running');
  return (await ended).code;
}

const ENDINGS = {
  'ends by itself': ['', 0],
  'calls process.exit': ['process.exit(0);', 0],
  throws: ["throw new Error('on purpose');", 1],
};

describe.each(['main thread', 'worker'])('a script that pushes on its %s', (thread) => {
  test.each(Object.keys(ENDINGS))(
    'and %s under load exits every time, with all stored',
    async (ending) => {
      const [source, code] = ENDINGS[ending];
      const folder = tempFolder();
      await repeat(times(thread === 'worker' ? 3 : 6), async (run) => {
        const path = join(folder, String(run));
        const count = 10_000 + ((run * 3571) % 20_000);
        const script = start(thread, `for (let i = 0; i < count; i++) queue.push(i); ${source}`, { path, count });
        expect(await exitCodeOf(script), script.stderr).toBe(code);
        await unowned(path);
        expect((await storedIn(path)).join()).toBe(range(count).join());
      });
    },
    RACE_TIMEOUT_MS,
  );

  test('and awaits flush prints its marker and exits', async () => {
    const path = tempFolder();
    const script = start(thread, "queue.push('one'); await store.flush(); say('flushed');", { path });
    expect(await exitCodeOf(script)).toBe(0);
    expect([script.lines, script.stderr]).toEqual([['flushed'], '']);
    expect(await storedIn(path)).toEqual(['one']);
  });

  test.each([
    ['a consumer', 'const reader = queue.consume(({ data }) => { say(data); reader.close(); });'],
    ['a forwarder', 'const reader = queue.forward({ async send([{ data }]) { say(data); reader.close(); } });'],
    ['a pending promise', "store.queue('held').push(1); store.queue('held').onEmpty().then(() => say('late'));"],
  ])('is kept alive by %s, and no longer', async (_, source) => {
    const path = tempFolder();
    const script = start(thread, `${source} setTimeout(say, 700, 'waited').unref();`, { path });
    await script.printed('waited');
    const { store } = await openStore({ path });
    store.queue('q').push('late');
    await store.queue('held').purge({ state: 'waiting' });
    expect(await exitCodeOf(script)).toBe(0);
    expect(script.lines).toEqual(['waited', 'late']);
  });
});

test.each([
  ['process.exit', 'process.exit(1)'],
  ['an uncaught exception', "throw 'This is thrown on purpose.'"],
])('%s waits for an engine that is inside a transaction, and leaves the folder at rest', async (_, ending) => {
  const path = tempFolder();
  const { build, plant } = faultyBuild();
  const peer = await startPeer('process').open({ path, build });
  await plant('for (const end = performance.now() + 500; performance.now() < end; );');
  peer.run(`({ queue }) => void setImmediate(() => { queue.push('last'); ${ending}; })`);
  expect(await peer.ended).toEqual([1, null]);
  expect(ownerPid(path)).toBeUndefined();
  expect(await verify(path)).toMatchObject({ ok: true, live: false });
  rmSync(join(path, 'lanes'), { recursive: true });
  expect(await storedIn(path)).toEqual(['last']);
});

test(
  'an exit at any moment of open is clean, and leaves a folder that opens',
  async () => {
    const folder = tempFolder();
    await repeat(times(12), async (run) => {
      const path = join(folder, String(run));
      const source = `
      import { open } from 'spillway';
      setTimeout(() => process.exit(7), ${(run * 37) % 450});
      await open({ path: ${JSON.stringify(path)} });`;
      expect(await exitCodeOf(startScript(source))).toBe(7);
      expect(await storedIn(path)).toEqual([]);
    });
  },
  RACE_TIMEOUT_MS,
);

test("an 'exit' listener may push more than a lane holds, and may exit again", async () => {
  const path = tempFolder();
  const source = `
    process.on('exit', () => {
      for (let i = 0; i < 50_000; i++) queue.push(i);
      process.exit(7);
    });`;
  expect(await exitCodeOf(start('main thread', source, { path }))).toBe(7);
  await unowned(path);
  expect((await statsOf((await openStore({ path })).store, 'q')).waiting).toBe(50_000);
});

test('an exit does not wait for a long check of the data file', async () => {
  need('Linux');
  const path = tempFolder();
  await storedIn(path);
  rmSync(join(path, 'data.seal'));
  const source = `
    import { readFileSync } from 'node:fs';
    import { open } from 'spillway';
    open({ path: ${JSON.stringify(path)} });
    const read = (path) => { try { return readFileSync(path, 'utf8'); } catch { return ''; } };
    const childOf = (pid) => read('/proc/' + pid + '/task/' + pid + '/children').trim();
    setInterval(() => {
      const child = childOf(childOf(process.pid));
      if (!child || !/child[.]js|spillway[-]recovery/.test(read('/proc/' + child + '/cmdline'))) return; // Must not match this source, which a child shows until its exec.
      process.kill(Number(child), 'SIGSTOP');
      console.log(child);
      process.exit(7);
    }, 1);`;
  const script = startScript(source);
  onTestFinished(() => isRunning(script.lines[0]) && process.kill(Number(script.lines[0]), 'SIGKILL'));
  expect(await exitCodeOf(script)).toBe(7);
});
