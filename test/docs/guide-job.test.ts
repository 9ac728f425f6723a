/** The part of the guide that needs no server. test/recipes runs the rest. */
import { expect, test } from 'vitest';
import { run } from '../support/run.js';
import { blocksOf, folderInPackage, writeFilesOf } from './support.js';

const PAGE = 'docs/guide.md';

test("the guide's job prints what the guide shows, and leaves nothing for the next run", async () => {
  const folder = folderInPackage();
  const command = writeFilesOf(PAGE, folder)('node jobs.mjs');
  const shown = blocksOf(PAGE).find(({ code }) => code.startsWith(`$ ${command}\n`));
  const stdout = shown.code.slice(shown.code.indexOf('\n') + 1);
  for (const _ of [1, 2])
    expect(await run('sh', ['-c', command], { cwd: folder })).toMatchObject({ code: 0, stdout, stderr: '' });
});
