/**
 * Writes dist/bundle, which is what applications load. Node takes half a millisecond for each module, so over a hundred
 * would be most of a process's start. Entries share chunks, so each class still exists once.
 */
import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { build } from 'esbuild';

const TARGET = 'dist/bundle';
/** Paths from a module to a program that it starts, and the same from the bundle. */
const PROGRAMS = [['new URL("child.js"', 'new URL("../testing/conformance/child.js"']];

const { exports } = JSON.parse(readFileSync('package.json', 'utf8'));
const entryPoints = Object.values(exports).flatMap(({ import: files }) =>
  files ? [{ in: files.types.replace('.d.ts', '.js'), out: basename(files.default, '.js') }] : [],
);
const { outputFiles } = await build({
  entryPoints,
  outdir: TARGET,
  bundle: true,
  splitting: true,
  packages: 'external',
  format: 'esm',
  platform: 'node',
  write: false,
});

rmSync(TARGET, { recursive: true, force: true });
mkdirSync(TARGET);
for (const { path, text } of outputFiles) {
  // esbuild numbers each local `require`, and file tracers follow only that name.
  const traceable = text.replaceAll(/\brequire\d+\b/g, 'require');
  writeFileSync(
    path,
    PROGRAMS.reduce((source, [from, to]) => source.replace(from, to), traceable),
  );
}
