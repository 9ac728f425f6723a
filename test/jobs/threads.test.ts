import { once } from 'node:events';
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { UnrecoverableError } from 'spillway';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { startScript } from '../support/script.js';
import { range, tempFolder } from '../support/store.js';
import { AT_ONCE, openJobs } from './support.js';

const HANDLER = new URL('./fixtures/threaded.mjs', import.meta.url);
const linesOf = (file) => (existsSync(file) ? readFileSync(file, 'utf8').split('\n').slice(0, -1) : []);

async function openThreads(options, handler = HANDLER) {
  const opened = await openJobs();
  const folder = tempFolder();
  const consumer = opened.queue.consume(handler, { attempts: 1, ...options });
  const ask = (act, data) => opened.queue.request({ act, ...data });
  /** What the consumer's listener got. */
  const errorOf = async (act, data) => {
    opened.queue.push({ act, ...data });
    return (await once(consumer, 'failed'))[1];
  };
  return { ...opened, consumer, ask, errorOf, folder, log: join(folder, 'log'), until: join(folder, 'until') };
}

function moduleOf(name, source) {
  const path = join(tempFolder(), name);
  if (source !== undefined) writeFileSync(path, source);
  return path;
}

function runScript(body, input, options) {
  const source = `import { open } from 'spillway';
    const { path, handler, log } = JSON.parse(process.env.INPUT);
    const store = await open({ path });
    const queue = store.on('dead', () => {}).queue('jobs');
    ${body}`;
  return startScript(source, { path: tempFolder(), handler: HANDLER.href, ...input }, options);
}

test('a handler in a thread has the same job, and its values and errors arrive as they would without one', async () => {
  const { store, queue, consumer, ask, errorOf, log, events } = await openThreads();
  const options = { name: 'n', headers: { trace: 't' }, group: 'g', dedupeKey: 'k' };
  const data = JSON.parse('{ "act": "echo", "__proto__": { "own": true } }');
  const echo = await queue.request(data, options);
  expect(echo).toMatchObject({ ...options, attempt: 1, id: expect.any(String), enqueuedAt: expect.any(Number) });
  expect(JSON.stringify(echo.data)).toBe(JSON.stringify(data));
  expect(echo.threadId).toBeGreaterThan(0);
  const packed = store.queue('jobs', { codec: 'msgpack' });
  expect(await packed.request({ act: 'echo', bytes: Buffer.from('abc') })).toMatchObject({ isBuffer: true });

  expect(await ask('returnRich')).toEqual({ url: 'https://example.com/a', at: new Date(0).toJSON(), list: [null] });
  expect(await ask('returnBytes')).toEqual(Buffer.from('abc'));
  await expect(ask('returnUnreadable')).rejects.toThrow(/The job is done.*no form/);
  expect(await ask('postponeOnce', { log })).toBe(1);
  expect(linesOf(log)).toEqual(['ERR_INVALID_OPTION,true,false']);
  await ask('chatter');

  const error = await errorOf('throwRich');
  expect(error).toMatchObject({ name: 'CardError', message: 'declined', code: 'E_CARD', status: 402 });
  expect(error.stack).toContain('threaded.mjs');
  expect(error.self).toBe(error);
  expect(error.cause).toBeInstanceOf(AggregateError);
  expect(error.cause.errors.map(String)).toEqual(['TypeError: first', 'TimeoutError: late']);
  expect(await errorOf('throwText')).toBe('plain text');

  queue.push({ act: 'throwFinal' }, { attempts: 5 });
  expect((await once(consumer, 'failed'))[1]).toBeInstanceOf(UnrecoverableError);
  await queue.onEmpty();
  expect((await queue.deadLetters()).map(({ attempts, error }) => [attempts, error.message])).toEqual([
    [1, 'declined: all failed: first; late'],
    [1, 'plain text'],
    [1, 'no such user'],
  ]);
  const nested = (depth) => JSON.parse(`${'{"a":'.repeat(depth)}0${'}'.repeat(depth)}`);
  await ask('echo', nested(990));
  await expect(ask('echo', nested(1500))).rejects.toThrow(/over 1000 levels/);
  expect(await ask('thread')).toBe(echo.threadId);
  expect(events.error).toEqual([]);
});

test('a job that spins is stopped at each timeout, also through kills, and the jobs behind it run', async () => {
  const [path, log] = [tempFolder(), join(tempFolder(), 'log')];
  const consume = (timeoutMs) =>
    `queue.consume(handler, { attempts: 4, timeoutMs: ${timeoutMs}, backoff: ${JSON.stringify(AT_ONCE)} });`;
  const first = runScript(
    `queue.push({ act: 'spin', log });
    for (let n = 0; n < 20; n++) queue.push({ act: 'thread' });
    ${consume(60_000)}`,
    { path, log },
  );
  await expect.poll(() => linesOf(log)).toEqual(['spin 1']);
  await first.kill();
  const second = runScript(consume(60_000), { path });
  await expect.poll(() => linesOf(log)).toEqual(['spin 1', 'spin 2']);
  await second.kill();

  const last = runScript(
    `${consume(500)}
    await queue.onEmpty();
    const [{ attempts, error }] = await queue.deadLetters();
    console.log(attempts, error.code, (await queue.stats()).totals.delivered);
    await store.close();`,
    { path },
  );
  expect(await last.ended).toEqual({ code: 0, signal: null });
  expect([last.stderr, ...last.lines]).toEqual(['', '4 ERR_JOB_TIMEOUT 20']);
  expect(linesOf(log)).toEqual(['spin 1', 'spin 2', 'spin 3', 'spin 4']);
});

test("a thread's job has push, children and progress, and a run that is stopped stores no push", async () => {
  const { store, queue } = await openThreads({ attempts: 2, timeoutMs: 500, backoff: AT_ONCE });
  store.queue('checked', { schema: z.number() });
  const children = ['thread', 'throwFinal'].map((act) => ({ queue, value: { act } }));
  const id = queue.push({ act: 'step' }, { children, keepResultsMs: 60_000 });
  await expect.poll(() => queue.get(id)).toMatchObject({ progress: { done: 2 } });
  const [nextId, ...rest] = await queue.result(id);
  expect(rest).toEqual(['ERR_SCHEMA', expect.any(Number), [true, 'no such user']]);
  expect(await store.queue('next').peek()).toMatchObject([
    { id: nextId, data: { attempt: 2, url: 'https://example.com/' } },
  ]);
  expect(await store.queue('parts').peek()).toHaveLength(1);
});

test('a cancel, an exit or an uncaught error ends one thread, and the job beside it runs on', async () => {
  const { queue, ask, errorOf, folder, log, until, events } = await openThreads({ concurrency: 2 });
  const bystander = ask('wait', { log, until });
  await expect.poll(() => linesOf(log)).toEqual(['waiting']);

  expect(await errorOf('exit')).toMatchObject({
    code: 'ERR_THREAD_ENDED',
    message: expect.stringMatching(/exit\(0\)/),
  });
  expect(await errorOf('throwOutside')).toEqual(new RangeError('outside'));
  expect(await errorOf('rejectOutside')).toEqual(new RangeError('unhandled'));
  expect(await errorOf('open', { path: join(folder, 'store') })).toMatchObject({ code: 'ERR_HANDLER_MODULE' });
  expect(existsSync(join(folder, 'store'))).toBe(false);

  const spinning = queue.push({ act: 'spin', log });
  await expect.poll(() => linesOf(log)).toEqual(['waiting', 'spin 1']);
  await queue.cancel(spinning);

  // The signal's listeners run before the thread is ended.
  const childLog = join(folder, 'child');
  const parent = queue.push({ act: 'child', log: childLog });
  await expect.poll(() => linesOf(childLog)).toHaveLength(1);
  await queue.cancel(parent);
  await expect.poll(() => linesOf(childLog)[1]).toBe('ERR_JOB_CANCELLED');
  expect(await ask('thread')).toBeGreaterThan(0);

  writeFileSync(until, '');
  expect(await bystander).toBeGreaterThan(0);
  expect(linesOf(log)).toEqual(['waiting', 'spin 1']);
  expect(events.error).toEqual([]);
});

test('what a job leaves behind is reported, and costs the next job of its thread nothing', async () => {
  const { ask, log, events } = await openThreads();
  // An exit cuts the next job short, which then runs again.
  for (const [act, runCount] of Object.entries({ leaveThrow: 1, leaveRejection: 1, leaveExit: 2 })) {
    const thread = await ask('thread');
    await ask(act);
    expect(await ask('spring', { log })).toBe(1);
    expect(linesOf(log)).toHaveLength(runCount);
    expect(await ask('thread')).not.toBe(thread);
    rmSync(log);
  }
  expect(events.error.map(({ code, message }) => [code, /left behind|exit\(3\)/.exec(message)[0]])).toEqual([
    ['ERR_THREAD_ENDED', 'left behind'],
    ['ERR_THREAD_ENDED', 'left behind'],
    ['ERR_THREAD_ENDED', 'exit(3)'],
  ]);

  // Each of these is given to a thread that is about to exit.
  await Promise.all(range(5).map(() => ask('leaveExitSoon')));
  expect(events.error.filter(({ code }) => code !== 'ERR_THREAD_ENDED')).toEqual([]);
});

test("a thread's start does not count against timeoutMs, which also ends a handler that has postponed its job", async () => {
  const slow = moduleOf(
    'slow.mjs',
    `await new Promise((resolve) => setTimeout(resolve, 400));
    export { default } from ${JSON.stringify(HANDLER)};`,
  );
  const { queue, ask } = await openThreads({ timeoutMs: 300 }, slow);
  const first = await ask('thread');
  queue.push({ act: 'postponeAndSpin' });
  expect(await ask('thread')).not.toBe(first);
});

test.each([
  ['is missing', undefined, /Cannot find module/],
  ['has no default export', 'export const handler = () => {};', /default export must be a function/],
  ['exits', 'process.exit(1);', /process.exit\(1\)/],
])('while a module %s, that is reported and its jobs wait', async (_, source, reason) => {
  const path = moduleOf('handler.mjs', source);
  const { queue, events } = await openThreads({}, path);
  const results = Promise.all(range(3).map((n) => queue.request(n)));
  await expect.poll(() => events.error[0]?.message).toMatch(reason);
  expect(events.error[0]).toMatchObject({
    code: 'ERR_HANDLER_MODULE',
    message: expect.stringContaining('handler.mjs'),
  });
  expect(await queue.stats()).toMatchObject({ waiting: 3, dead: 0 });
  writeFileSync(path, 'let order = 0; export default ({ attempt }) => [order++, attempt];');
  expect(await results).toEqual(range(3).map((n) => [n, 1]));
});

test('a module that breaks later uses no attempt, and a paused consumer stays paused when it is mended', async () => {
  const source = `export { default } from ${JSON.stringify(HANDLER)};`;
  const path = moduleOf('handler.mjs', source);
  const { queue, consumer, ask, errorOf, events } = await openThreads({}, path);
  await errorOf('exit');
  rmSync(path);
  const echo = ask('echo');
  await expect.poll(() => events.error[0]?.code).toBe('ERR_HANDLER_MODULE');
  consumer.pause();
  const loaded = `${path}.loaded`;
  writeFileSync(path, `${source} (await import('node:fs')).writeFileSync(${JSON.stringify(loaded)}, '');`);
  await expect.poll(() => existsSync(loaded)).toBe(true);
  await new Promise((resolve) => setTimeout(resolve, 50));
  expect(await queue.stats()).toMatchObject({ active: 0, totals: { delivered: 0 } });
  consumer.resume();
  expect(await echo).toMatchObject({ attempt: 1 });
});

test('threads are started as jobs need them, up to a limit that is checked at once', async () => {
  const { queue, ask, log, until } = await openThreads({ concurrency: 128 });
  expect(new Set([await ask('thread'), await ask('thread')]).size).toBe(1);
  const waiting = range(5).map(() => ask('wait', { log, until }));
  await expect.poll(() => linesOf(log)).toHaveLength(5);
  writeFileSync(until, '');
  const threads = await Promise.all(waiting);
  expect(new Set(threads).size).toBe(5);

  expect(() => queue.consume(HANDLER, { concurrency: 1000 })).toThrow(/at most 128 for a module/);
  for (const wrong of ['./handler.js', '', 7, undefined, { href: HANDLER.href }])
    expect(() => queue.consume(wrong)).toThrow(/handler must be a function, or a module/);
});

test('a handler that runs out of memory fails alone, and closing ends one that spins and lets the process go', async () => {
  const script = runScript(
    `queue.consume(handler, { attempts: 1 });
    await queue.request({ act: 'fillHeap' }).catch((error) => console.log(error.code, /memory/.test(error.message)));
    await queue.request({ act: 'printAndCrash' }).catch(() => {});
    const id = queue.push({ act: 'spin', log });
    while (!(await import('node:fs')).existsSync(log)) await new Promise((resolve) => setTimeout(resolve, 5));
    await store.close({ timeoutMs: 0 });
    const again = await open({ path });
    const { state, attempts } = await again.queue('jobs').get(id);
    console.log(state, attempts);
    while (process.report.getReport().workers.length > 0) await new Promise((resolve) => setTimeout(resolve, 5));
    await again.close();`,
    { log: join(tempFolder(), 'log') },
    { flags: ['--max-old-space-size=64'] },
  );
  expect([await script.ended, script.stderr]).toEqual([{ code: 0, signal: null }, '']);
  expect(script.lines).toEqual(['ERR_THREAD_ENDED true', ...range(100).map((n) => `line ${n}`), 'waiting 0']);
});

test('the module may be CommonJS, compiled to it, or TypeScript under a loader, and so may the caller', async () => {
  const handlers = [
    moduleOf('plain.cjs', 'module.exports = ({ data }) => data + 1;'),
    moduleOf('compiled.cjs', 'exports.__esModule = true; exports.default = ({ data }) => data + 2;'),
    moduleOf(
      'typed #1.mts',
      'enum Step { Three = 3 }\nexport default ({ data }: { data: number }) => data + Step.Three;',
    ),
  ];
  const commonjs = fileURLToPath(new URL('../../dist/commonjs/index.js', import.meta.url));
  const app = moduleOf(
    'app.mjs',
    `const { path, handlers, commonjs } = JSON.parse(process.env.INPUT);
    const store = await (await import('node:module')).createRequire(commonjs)(commonjs).open({ path });
    store.on('error', ({ message }) => process.exit(console.log(message)));
    for (const [index, handler] of handlers.entries()) {
      store.queue('q' + index).consume(handler);
      console.log(await store.queue('q' + index).request(10));
    }
    await store.close();`,
  );
  const script = startScript(
    pathToFileURL(app),
    { path: tempFolder(), handlers, commonjs },
    { flags: ['--import', 'tsx'] },
  );
  await script.ended;
  expect([script.stderr, ...script.lines]).toEqual(['', '11', '12', '13']);
});
