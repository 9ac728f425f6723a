import { realpathSync } from 'node:fs';
import { expect, test } from 'vitest';
import { ROOT } from '../support/run.js';
import { startScript } from '../support/script.js';
import { tempFolder } from '../support/store.js';

const SOURCE = `
  import { open } from 'spillway';
  open({ path: JSON.parse(process.env.INPUT) }).then(async (store) => {
    store.queue('q').push('hello');
    await store.flush();
    console.log((await store.queue('q').peek())[0].data);
    await store.close();
  }, (error) => console.log(error.code, error.message));`;

test("under Node's permission model it names the flags that it lacks, and works with them", async () => {
  const known = process.allowedNodeEnvironmentFlags;
  const model = known.has('--permission') ? '--permission' : '--experimental-permission';
  const outputWith = async (more) => {
    const path = realpathSync(tempFolder());
    const files = [`--allow-fs-read=${ROOT}`, `--allow-fs-read=${path}`, `--allow-fs-write=${path}`];
    const script = startScript(SOURCE, path, { flags: ['--no-warnings', model, ...files, ...more] });
    await script.ended;
    return script.lines.join() + script.stderr;
  };
  const needed = ['--allow-addons', '--allow-child-process', '--allow-net'].filter((flag) => known.has(flag));
  expect(await outputWith([])).toMatch(new RegExp(`^ERR_UNSUPPORTED_PLATFORM .* Add ${needed.join(' ')}\\.$`));
  expect(await outputWith(needed)).toBe('hello');
});
