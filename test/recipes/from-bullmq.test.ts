import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Queue } from 'bullmq';
import { expect, onTestFinished, test } from 'vitest';
import { folderInPackage, writeFilesOf } from '../docs/support.js';
import { upRedis } from '../redis/support.js';
import { run } from '../support/run.js';
import { openStore, range } from '../support/store.js';

const PAGE = 'docs/recipes/from-bullmq.md';
const HOUR_MS = 3_600_000;

test('the queue returns results, keeps groups in order, debounces and has its schedule', async () => {
  const cwd = folderInPackage();
  writeFilesOf(PAGE, cwd);
  const render = `export const log = [];
    export async function render({ customer, month }) {
      log.push('start ' + month);
      await new Promise((resolve) => setTimeout(resolve, 20));
      log.push('end ' + month);
      return customer + month;
    }`;
  const main = `import { renderNow, renderSoon, store } from './reports.mjs';
    import { log } from './render.mjs';
    const results = await Promise.all([renderNow('a', 1), renderNow('a', 2)]);
    for (const month of [3, 4]) renderSoon('b', month);
    const queue = store.queue('reports');
    await queue.promoteDelayed();
    await queue.onEmpty();
    console.log(JSON.stringify({ results, log, schedules: await queue.schedules() }));
    await store.close();`;
  writeFileSync(join(cwd, 'render.mjs'), render);
  writeFileSync(join(cwd, 'main.mjs'), main);
  const { stdout, stderr } = await run(process.execPath, ['main.mjs'], { cwd });
  expect(stderr).toBe('');
  expect(JSON.parse(stdout)).toMatchObject({
    results: ['a1', 'a2'],
    log: ['start 1', 'end 1', 'start 2', 'end 2', 'start 4', 'end 4'],
    schedules: [{ name: 'nightly', timezone: 'Europe/Berlin' }],
  });
});

test('the backlog moves in order with its delays, once, also after a kill', async () => {
  const { host, port } = await upRedis();
  const old = new Queue('reports', { connection: { host, port } });
  onTestFinished(() => old.close());
  await old.add('urgent', 'prioritized', { priority: 1000 });
  await old.addBulk(range(1100).map((data) => ({ name: 'plain', data: { n: data } })));
  const delayed = await old.add('later', 'delayed', { delay: HOUR_MS });
  await old.upsertJobScheduler('nightly', { pattern: '0 3 * * *' });

  const cwd = folderInPackage();
  writeFilesOf(PAGE, cwd, { 6379: port });
  const kill = `import { Job } from 'bullmq'; Job.prototype.remove = () => process.kill(process.pid, 'SIGKILL');`;
  writeFileSync(join(cwd, 'kill.mjs'), kill);
  expect(await run(process.execPath, ['--import', './kill.mjs', 'move.mjs'], { cwd })).toMatchObject({ code: null });
  expect(await run(process.execPath, ['move.mjs'], { cwd })).toEqual({ code: 0, stdout: '', stderr: '' });

  expect(await old.getJobCountByTypes('waiting', 'prioritized', 'delayed')).toBe(0);
  const queue = (await openStore({ path: join(cwd, 'data/jobs') })).store.queue('reports');
  expect(await queue.peek({ limit: Infinity })).toMatchObject([
    ...range(1100).map((n) => ({ name: 'plain', data: { n } })),
    { data: 'prioritized', priority: 127 },
    { data: 'delayed', dueAt: delayed.timestamp + HOUR_MS },
  ]);
  expect((await queue.stats()).totals.deduplicated).toBe(1000);
});
