/** Reads the manual, so that the code which the tests run is the code that a reader sees. */
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { onTestFinished } from 'vitest';
import { ROOT } from '../support/run.js';

const FENCE = /^ *```(\w*).*\n([\s\S]*?)^ *```$/gm;
const FILE_COMMENT = /^\/\/ ([\w./-]+\.[cm]?[jt]s)\n/;

const prose = (root, page) => readFileSync(join(root, page), 'utf8').replace(FENCE, '');

/** A folder for one test, in which the package's own name and its development dependencies resolve. */
export function folderInPackage() {
  mkdirSync(join(ROOT, 'build'), { recursive: true });
  const folder = mkdtempSync(join(ROOT, 'build', 'docs-'));
  onTestFinished(() => rmSync(folder, { recursive: true, maxRetries: 5 }));
  return folder;
}

export function pagesIn(root) {
  const inDocs = readdirSync(join(root, 'docs'), { recursive: true }).map((name) => join('docs', name));
  return [...readdirSync(root), ...inDocs].filter((name) => name.endsWith('.md'));
}

/** A block has a `file` if its first line is a comment that names one. */
export function blocksOf(page) {
  const source = readFileSync(join(ROOT, page), 'utf8');
  return [...source.matchAll(FENCE)].map(({ 1: language, 2: code, index }) => ({
    language,
    code,
    line: source.slice(0, index).split('\n').length,
    file: FILE_COMMENT.exec(code)?.[1],
  }));
}

/** Writes the page's files into `folder`, with `ports` in place of its own. Returns a finder of its shell commands. */
export function writeFilesOf(page, folder, ports = {}) {
  const blocks = blocksOf(page);
  const withPorts = (text) => text.replace(/\b\d{4}\b/g, (port) => ports[port] ?? port);
  for (const { file, code } of blocks.filter((block) => block.file)) {
    mkdirSync(dirname(join(folder, file)), { recursive: true });
    writeFileSync(join(folder, file), withPorts(code));
  }
  const commands = blocks.flatMap(({ language, code }) => {
    if (language === 'console') return code.match(/(?<=^\$ ).*/gm);
    return language === 'sh' ? code.split('\n') : [];
  });
  return (part) => {
    const command = commands.find((each) => each.includes(part));
    if (!command) throw new Error(`${page} has no command with "${part}".`);
    return withPorts(command);
  };
}

/** As GitHub makes them from headings. */
function anchorsOf(root, page) {
  return [...prose(root, page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, '')
      .replaceAll(' ', '-'),
  );
}

export function brokenLinksOf(root, page) {
  const text = prose(root, page).replace(/`[^`\n]*`/g, '');
  const links = [...text.matchAll(/\]\(([^)\s]+)\)|(?:src|href)="([^"]+)"/g)].map((match) => match[1] ?? match[2]);
  return links.filter((link) => {
    if (URL.canParse(link)) return false;
    const [path, anchor] = link.split('#');
    const target = path ? join(dirname(page), path) : page;
    if (!existsSync(join(root, target))) return true;
    return anchor !== undefined && target.endsWith('.md') && !anchorsOf(root, target).includes(anchor);
  });
}
