import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ROOT, run } from '../support/run.js';

const FENCE = /^ *```(\w*).*\n([\s\S]*?)^ *```$/gm;
const pages = ['.', 'docs'].flatMap((folder) =>
  readdirSync(join(ROOT, folder))
    .filter((name) => name.endsWith('.md'))
    .map((name) => join(folder, name)),
);

const read = (page) => readFileSync(join(ROOT, page), 'utf8');
const prose = (page) => read(page).replace(FENCE, '');

/** As GitHub makes them from headings. */
function anchorsOf(page) {
  return [...prose(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-'),
  );
}

test('every TypeScript block in the manual compiles on its own', async () => {
  // Inside the package, so that its own name resolves.
  mkdirSync(join(ROOT, 'build'), { recursive: true });
  const folder = mkdtempSync(join(ROOT, 'build', 'docs-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  for (const page of pages) {
    const source = read(page);
    for (const { 1: language, 2: code, index } of source.matchAll(FENCE)) {
      if (language !== 'ts' && language !== 'typescript') continue;
      // The padding makes the compiler's line numbers those of the page.
      const line = source.slice(0, index).split('\n').length;
      writeFileSync(join(folder, `${page.replace('/', '-')}-${line}.ts`), `${'\n'.repeat(line)}${code}export {};\n`);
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
  const text = prose(page).replace(/`[^`\n]*`/g, '');
  const links = [...text.matchAll(/\]\(([^)\s]+)\)|(?:src|href)="([^"]+)"/g)].map((match) => match[1] ?? match[2]);
  const broken = links.filter((link) => {
    if (URL.canParse(link)) return false;
    const [path, anchor] = link.split('#');
    const target = path ? join(dirname(page), path) : page;
    if (!existsSync(join(ROOT, target))) return true;
    return anchor !== undefined && target.endsWith('.md') && !anchorsOf(target).includes(anchor);
  });
  expect(broken).toEqual([]);
});
