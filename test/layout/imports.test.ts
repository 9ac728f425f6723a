import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, relative, sep } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../support/run.js';

const STORE = ['base', 'platform', 'ring', 'folder'];
const OWNER = [...STORE, 'ownership', 'ipc'];

/** What each folder of src/ may import, as docs/architecture.md draws it. */
const MAY_IMPORT = {
  base: [],
  platform: ['base'],
  ring: ['base', 'platform'],
  folder: ['base', 'platform', 'ring'],
  wal: STORE,
  ownership: STORE,
  ipc: [...STORE, 'ownership'],
  recovery: [...OWNER, 'wal'],
  engine: [...OWNER, 'wal', 'recovery'],
  destinations: ['base'],
  handoff: ['base', 'platform', 'destinations'],
  client: [...OWNER, 'recovery', 'destinations', 'handoff'],
  integrations: ['base', 'destinations', 'client'],
  testing: ['base', 'platform', 'destinations', 'client'],
  'index.ts': ['base', 'destinations', 'handoff', 'client'],
  cli: [...STORE, 'ownership', 'recovery', 'destinations', 'handoff', 'client', 'integrations', 'index.ts'],
};

const SOURCE = join(ROOT, 'src');
const files = readdirSync(SOURCE, { recursive: true }).filter((name) => name.endsWith('.ts'));
const folderOf = (file) => file.split(sep)[0];

function importsOf(file) {
  return [...readFileSync(join(SOURCE, file), 'utf8').matchAll(/(?:from |import\()'([^']+)'/g)].map(([, name]) =>
    name.startsWith('.') ? relative(SOURCE, join(SOURCE, dirname(file), name)).replace(/\.js$/, '.ts') : name,
  );
}

test('a folder imports only those that are listed before it', () => {
  const order = Object.keys(MAY_IMPORT);
  expect([...new Set(files.map(folderOf))].sort()).toEqual(order.toSorted());
  for (const [place, folder] of order.entries())
    expect(MAY_IMPORT[folder].filter((other) => order.indexOf(other) >= place)).toEqual([]);

  const wrong = files.flatMap((file) =>
    importsOf(file)
      .filter((name) => files.includes(name))
      .filter((name) => ![folderOf(file), ...MAY_IMPORT[folderOf(file)]].includes(folderOf(name)))
      .map((name) => `${file} imports ${name}`),
  );
  expect(wrong).toEqual([]);
});

test('no module imports itself by way of others, not even for a type', () => {
  const loads = new Map(files.map((file) => [file, importsOf(file)]));
  for (let size = 0; size !== loads.size; ) {
    size = loads.size;
    for (const [file, names] of loads) if (!names.some((name) => loads.has(name))) loads.delete(file);
  }
  expect([...loads.keys()]).toEqual([]);
});

test('one module imports lmdb', () => {
  expect(files.filter((file) => importsOf(file).includes('lmdb'))).toEqual([join('wal', 'rows.ts')]);
});
