/** Changed copies of the built package: other releases, and engines that fail on request. */
import {
  appendFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { ROOT } from '../support/run.js';

const UNUSED = /\.d\.ts$|dist.(bundle|cli|commonjs|destinations.\w+|integrations|testing)$/;

/** `edits` holds `[file, pattern, replacement]`. Returns the copy's folder. */
export function copyBuild(...edits) {
  // Inside the checkout, so that the copy finds its dependencies.
  mkdirSync(join(ROOT, 'build'), { recursive: true });
  const copy = mkdtempSync(join(ROOT, 'build', 'copy-'));
  onTestFinished(() => rmSync(copy, { recursive: true }));
  cpSync(join(ROOT, 'dist'), copy, { recursive: true, filter: (file) => !UNUSED.test(file) });
  for (const [file, pattern, replacement] of edits) {
    const source = readFileSync(join(copy, file), 'utf8');
    expect(source).toMatch(pattern);
    writeFileSync(join(copy, file), source.replace(pattern, replacement));
  }
  return copy;
}

export const asRelease = (release) => ['base/release.js', /'\d.*'/, `'${release}'`];

/** Its engine runs the source given to `plant` once, inside its next LMDB transaction. */
export function faultyBuild(...edits) {
  const build = copyBuild(...edits);
  const fault = join(build, 'fault');
  appendFileSync(
    join(build, 'wal/rows.js'),
    `{
      const fs = process.getBuiltinModule('node:fs');
      const { transact } = Rows.prototype;
      Rows.prototype.transact = function (work) {
        return transact.call(this, () => {
          work();
          if (!/engine.main[.]js$/.test(process.argv[1]) || !fs.existsSync(${JSON.stringify(fault)})) return;
          const source = fs.readFileSync(${JSON.stringify(fault)}, 'utf8');
          fs.rmSync(${JSON.stringify(fault)});
          eval(source);
        });
      };
    }`,
  );
  return {
    build,
    /** Resolves once the engine has got there. */
    async plant(source) {
      writeFileSync(`${fault}.new`, source);
      renameSync(`${fault}.new`, fault);
      await expect.poll(() => existsSync(fault), { interval: 5 }).toBe(false);
    },
  };
}
