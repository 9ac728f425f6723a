/**
 * Writes dist/bundle, which is what Node loads. It takes half a millisecond for each module, so over a hundred would be
 * most of a process's start. Entries share chunks, so each class still exists once.
 */
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { build } from 'esbuild';

const TARGET = 'dist/bundle';
/** It shares the library's chunks, so that a handler which imports the library sees the same error classes. */
const THREAD = 'dist/client/threads/thread.js';
const { exports, bin } = JSON.parse(readFileSync('package.json', 'utf8'));

/** `paths` turns the path from a module to a program that it starts into the same from the bundle. */
async function bundle(options, paths = {}) {
  const { outputFiles } = await build({
    ...{ outdir: TARGET, bundle: true, splitting: true, packages: 'external', format: 'esm', platform: 'node' },
    ...options,
    write: false,
  });
  for (const { path, text } of outputFiles) {
    // esbuild numbers each local `require`, and file tracers follow only that name.
    let source = text.replaceAll(/\brequire\d+\b/g, 'require');
    // It also makes a `var` of each constant and class, which V8 would then have to load at every use.
    source = source.replaceAll(/^var (?=[A-Z]\w* = )/gm, 'const ');
    for (const [from, to] of Object.entries(paths)) source = source.replaceAll(`("${from}"`, `("${to}"`);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, source, { mode: source.startsWith('#!') ? 0o755 : 0o644 });
  }
}

const entryOf = (module, file) => ({ in: module, out: basename(file, '.js') });
const libraries = Object.values(exports).flatMap(({ import: files }) =>
  files ? [entryOf(files.types.replace('.d.ts', '.js'), files.default)] : [],
);

rmSync(TARGET, { recursive: true, force: true });
await bundle(
  { entryPoints: [...libraries, entryOf('dist/cli/main.js', bin.spillway), entryOf(THREAD, THREAD)] },
  {
    '../engine/main.js': './engine/main.js',
    './child.js': './recovery/child.js',
    'child.js': '../testing/conformance/child.js',
  },
);
// These name each other by path, so they keep their places. The last would otherwise be left out as unused.
const programs = ['engine/main', 'engine/engine', 'recovery/open', 'recovery/child', 'platform/traced-binaries'];
await bundle({
  entryPoints: programs.map((name) => `dist/${name}.js`),
  outbase: 'dist',
  chunkNames: 'recovery/[name]-[hash]',
});
