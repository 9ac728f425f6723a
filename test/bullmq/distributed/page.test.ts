import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { blocksOf, folderInPackage, writeFilesOf } from '../../docs/support.js';
import { ROOT, run } from '../../support/run.js';
import { ownRedis } from './support.js';

const PAGE = 'docs/growing.md';

test("the page's example is the guide's with one line changed, and prints the same", async () => {
  const [ours, guides] = [PAGE, 'docs/guide.md'].map((page) =>
    blocksOf(page)
      .find(({ file }) => file === 'jobs.mjs')
      .code.split('\n')
      .filter((line) => !line.startsWith('import ')),
  );
  expect(guides.filter((line, index) => line !== ours[index])).toEqual(["const welcomes = store.queue('welcomes');"]);
  expect(ours).toHaveLength(guides.length);

  const cwd = folderInPackage();
  writeFilesOf(PAGE, cwd, { 6380: (await ownRedis({ persist: false })).port });
  const { code } = blocksOf('docs/guide.md').find((block) => block.code.startsWith('$ node jobs.mjs\n'));
  const stdout = code.slice(code.indexOf('\n') + 1);
  expect(await run(process.execPath, ['jobs.mjs'], { cwd })).toMatchObject({ code: 0, stdout, stderr: '' });
});

test("the types take a local queue's handler, and flag what is refused", async () => {
  const cwd = folderInPackage();
  const refused = [
    "queue.push(1, { group: 'a' })",
    "queue.pushMany([1], () => ({ group: 'a' }))",
    "queue.push(1, { dedupeKey: 'a', children: [] })",
    "queue.push(1, { children: [{ queue, value: 1, options: { dedupeKey: 'a' } }] })",
    "queue.push(1, { children: [{ queue: store.queue('local'), value: 1 }] })",
    "queue.schedule('a', { everyMs: 1 }, 1, { delayMs: 1 })",
    'queue.pull()',
    'distributed<number>(null, bull).push(1)',
  ];
  const source = `
    import type { Queue } from 'bullmq';
    import type { Job, Store } from 'spillway';
    import { distributed } from 'spillway/bullmq';
    declare const store: Store, bull: Queue;
    const queue = distributed<number>(store, bull);
    queue.consume((job: Job<number>) => job.data);
    queue.request<string>(1, { priority: -1, dedupeKey: 'a', signal: AbortSignal.abort() });
    queue.push(1, { children: [{ queue, value: 2, options: { children: [{ queue: 'other', value: 3 }] } }] });
    ${refused.map((line) => `// @ts-expect-error\n${line};`).join('\n')}
  `;
  writeFileSync(join(cwd, 'use.ts'), source);
  const config = { extends: '../../tsconfig.json', compilerOptions: { noEmit: true, rootDir: '.' }, include: ['*.ts'] };
  writeFileSync(join(cwd, 'tsconfig.json'), JSON.stringify(config));
  expect(await run(join(ROOT, 'node_modules/.bin/tsc'), ['-p', '.'], { cwd })).toMatchObject({ code: 0, stdout: '' });
});
