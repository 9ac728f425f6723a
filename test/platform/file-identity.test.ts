/** On Windows, Node 22.12 to 22.16 and 24.0 to 24.1 give `stat` another `dev` than `fstat`, and may give it 0 on any disk. */
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { copyBuild } from '../process/builds.js';
import { startScript } from '../support/script.js';
import { tempFolder } from '../support/store.js';

/** Runs `source` with the identities of Windows, and a `stat` whose results have these fields. */
async function printedWith(fields, source) {
  const build = copyBuild(['platform/file-identity.js', /import \{ isWindows \}.*/, 'const isWindows = true;']);
  const script = startScript(
    `import fs from 'node:fs';
    import { syncBuiltinESMExports } from 'node:module';
    const { statSync } = fs;
    fs.statSync = (path, options) => Object.assign(statSync(path, options), ${fields});
    syncBuiltinESMExports();
    const { build, folders } = JSON.parse(process.env.INPUT);
    const { DurableFile } = await import(build + '/platform/durable-file.js');
    const { fileIdentity } = await import(build + '/platform/file-identity.js');
    ${source}`,
    { build: pathToFileURL(build).href, folders: [tempFolder(), tempFolder()] },
  );
  expect(await script.ended, script.stderr).toMatchObject({ code: 0 });
  return script.lines;
}

test('a journal is found in its place until another file takes it', async () => {
  const source = `
    const path = folders[0] + '/journal';
    const file = await DurableFile.open(path, 1, []);
    console.log(file.isInPlace());
    fs.renameSync(path, path + '.old');
    fs.writeFileSync(path, '');
    console.log(file.isInPlace());
    await file.close();`;
  expect(await printedWith('{ dev: 0n }', source)).toEqual(['true', 'false']);
});

test('folders that have one number on two disks are told apart', async () => {
  const source = 'console.log(fileIdentity(folders[0]) === fileIdentity(folders[1]));';
  expect(await printedWith('{ dev: 0n, ino: 5n }', source)).toEqual(['false']);
});
