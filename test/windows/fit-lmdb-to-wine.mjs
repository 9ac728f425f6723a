/**
 * Changes the copy of the package in this folder. LMDB on Windows maps more than its file holds and lets the mapping
 * grow, which Wine cannot do. So here it maps a piece at a time, starts from a file that Linux has made, and opens the
 * file again whenever that has grown. The argument is a checkout whose LMDB runs on this machine.
 */
import { readFileSync, truncateSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';

const FILE = 'dist/wal/rows.js';
const { Rows } = await import(`${process.argv[2]}/${FILE}`);
const empty = resolve('empty.mdb');
new Rows(empty).close();
truncateSync(empty, 2 ** 18);

const EDITS = [
  [/return open\(options\);/, 'return openUnderWine(options);'],
  [/(\n {4}transact\(work\) \{.*?)(\n {4}\})/s, '$1 if (hasGrown(this.#path)) this.reopen();$2'],
  [
    /$/,
    `const files = process.getBuiltinModule('node:fs');
    const mappedBytes = new Map();
    const hasGrown = (path) => mappedBytes.get(path) !== files.statSync(path).size;
    function openUnderWine(options) {
      const { path } = options;
      if (files.statSync(path).size === 0) files.writeFileSync(path, files.readFileSync(${JSON.stringify(`Z:${empty}`)}));
      mappedBytes.set(path, files.statSync(path).size);
      return open({ ...options, remapChunks: true });
    }`,
  ],
];
let source = readFileSync(FILE, 'utf8');
for (const [pattern, replacement] of EDITS) {
  if (!pattern.test(source)) throw new Error(`${FILE} no longer matches ${pattern}.`);
  source = source.replace(pattern, replacement);
}
writeFileSync(FILE, source);
await import(`${process.argv[2]}/scripts/build-bundle.mjs`);
