import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT, run } from '../support/run.js';
import { blocksOf, brokenLinksOf, folderInPackage, pagesIn } from './support.js';

const pages = pagesIn(ROOT);

test('every TypeScript block in the manual compiles on its own', async () => {
  const folder = folderInPackage();
  for (const page of pages) {
    for (const { language, code, line, file } of blocksOf(page)) {
      // A block that names its file belongs to a recipe, whose test has the packages that it needs.
      if (file || (language !== 'ts' && language !== 'typescript')) continue;
      // The padding makes the compiler's line numbers those of the page.
      writeFileSync(join(folder, `${page.replaceAll('/', '-')}-${line}.ts`), `${'\n'.repeat(line)}${code}export {};\n`);
    }
  }
  expect(readdirSync(folder)).not.toEqual([]);
  const compilerOptions = { noEmit: true, rootDir: '.', noUnusedLocals: false, noUnusedParameters: false };
  const config = { extends: '../../tsconfig.json', compilerOptions, include: ['*.ts'] };
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify(config));

  const result = await run(join(ROOT, 'node_modules/.bin/tsc'), ['-p', '.'], { cwd: folder });
  expect(result).toEqual({ code: 0, stdout: '', stderr: '' });
});

test.each(pages)('the relative links of %s lead somewhere', (page) => {
  expect(brokenLinksOf(ROOT, page)).toEqual([]);
});
