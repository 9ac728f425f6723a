/**
 * Writes dist/commonjs, a copy of the library for loaders that cannot require an ES module, such as Jest's. Node itself
 * never loads it (see "module-sync" in package.json), so an application has one copy of each class.
 */
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join, relative, sep } from 'node:path';
import { build, transform } from 'esbuild';

const [SOURCE, TARGET] = ['dist', 'dist/commonjs'];
/** These run only in processes that Node starts, or are its own copy. */
const LEFT_OUT = /^(bundle|cli|engine)[\\/]|[\\/]child\.js$/;
const COMMONJS = { format: 'cjs', platform: 'node', target: 'node20.19' };
/** Published only as an ES module. */
const BUNDLED = 'p-limit';

async function convert(file) {
  const [source, target] = [join(SOURCE, file), join(TARGET, file)];
  const fromHere = (path) => JSON.stringify(`./${relative(dirname(target), path).replaceAll(sep, '/')}`);
  // The original's URL, so that child processes start from the originals.
  const url = `require("node:url").pathToFileURL(require("node:path").join(__dirname, ${fromHere(source)})).href`;
  const original = readFileSync(source, 'utf8');
  const banner = `"use strict";${original.includes('import.meta.url') ? `const originalUrl = ${url};` : ''}`;
  const text = original
    .replaceAll('import.meta.url', 'originalUrl')
    .replace(`from '${BUNDLED}'`, `from ${fromHere(join(TARGET, `${BUNDLED}.js`))}`);
  mkdirSync(dirname(target), { recursive: true });
  writeFileSync(target, (await transform(text, { ...COMMONJS, banner })).code);
}

rmSync(TARGET, { recursive: true, force: true });
for (const file of readdirSync(SOURCE, { recursive: true })) {
  if (LEFT_OUT.test(file)) continue;
  if (file.endsWith('.js')) await convert(file);
  else if (file.endsWith('.d.ts')) cpSync(join(SOURCE, file), join(TARGET, file));
}
const licence = readFileSync(`node_modules/${BUNDLED}/license`, 'utf8');
await build({
  ...COMMONJS,
  entryPoints: [BUNDLED],
  bundle: true,
  outfile: join(TARGET, `${BUNDLED}.js`),
  banner: { js: `/* ${BUNDLED} and its dependency yocto-queue\n\n${licence}*/` },
});
writeFileSync(join(TARGET, 'package.json'), '{ "type": "commonjs" }\n');
