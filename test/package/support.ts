/** The package as a user gets it, in projects outside the checkout. */
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect } from 'vitest';
import { writeFilesOf } from '../docs/support.js';
import { ROOT, run } from '../support/run.js';
import { tempFolder } from '../support/store.js';

export const USE = `
  open({ path: process.env.STORE }).then(async (store) => {
    store.queue('q').push('hello');
    console.log((await store.queue('q').peek())[0].data);
    await store.close();
  }, (error) => console.log(error.code, error.message));`;
export const IMPORTING = `import { open } from 'spillway'; ${USE}`;
export const WORKS = { code: 0, stdout: 'hello\n', stderr: '' };
export const NPM_INSTALL = ['install', '--prefer-offline', '--no-audit', '--no-fund'];
/** For a program that fetches packages. vitest.config.ts keeps the certificates from all others. */
export const ONLINE = { NODE_EXTRA_CA_CERTS: process.env.REGISTRY_CA_CERTS };

export async function succeed(command, args, cwd, env = {}) {
  const { code, stdout, stderr } = await run(command, args, { cwd, env: { ...ONLINE, ...env }, timeout: 1_700_000 });
  if (code !== 0) throw new Error(`${command} ${args.join(' ')} failed:\n${stdout}${stderr}`);
  return stdout;
}

export async function install(project, ...sources) {
  mkdirSync(project);
  writeFileSync(join(project, 'package.json'), '{ "private": true }');
  await succeed('npm', [...NPM_INSTALL, ...sources], project);
  return project;
}

export function copyCheckout(target, without = []) {
  const made = ['.git', 'node_modules', 'data', ...without].map((name) => join(ROOT, name));
  cpSync(ROOT, target, { recursive: true, filter: (file) => !made.includes(file) });
}

/** Packs the package before the file's tests. `source` is a git repository of it. */
export function usePackage() {
  const scratch = mkdtempSync(join(tmpdir(), 'spillway-package-'));
  const { version } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
  const [source, tarball] = [join(scratch, 'source'), join(scratch, `spillway-${version}.tgz`)];
  beforeAll(async () => {
    // From a copy: packing builds, and other tests are reading dist.
    copyCheckout(source, ['dist', 'build']);
    await succeed('git', ['init', '-q'], source);
    await succeed('git', ['add', '.'], source);
    const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.com', '-c', 'commit.gpgsign=false'];
    await succeed('git', [...author, 'commit', '-qm', 'The package'], source);
    await succeed('ln', ['-s', join(ROOT, 'node_modules')], source);
    await succeed('npm', ['pack', '--silent', '--pack-destination', scratch], source);
  }, 300_000);
  afterAll(() => rmSync(scratch, { recursive: true, force: true }), 300_000);
  return { scratch, source, tarball };
}

/** Runs fixtures/suite.cjs as a user's test, with no configuration. */
export async function expectSuiteToPass(project, fixture, command, args = []) {
  const file = fixture.replace('.case.', '.test.').replace('jest.test.cjs', 'jest.test.js');
  cpSync(new URL('fixtures/suite.cjs', import.meta.url), join(project, 'suite.cjs'));
  cpSync(new URL(`fixtures/${fixture}`, import.meta.url), join(project, file));
  const env = { STORE: tempFolder(), NO_COLOR: '1' };
  const { code, stdout, stderr } = await run(command, [...args, file], { cwd: project, env });
  expect(stdout + stderr).toMatch(/Tests:? +4 passed|pass 4/);
  expect(stdout + stderr).not.toMatch(/did not exit|SpillwayWarning/);
  expect(code).toBe(0);
}

export async function expectJestRecipeToPass(project) {
  writeFilesOf('docs/recipes/jest.md', project);
  const options = { cwd: project, env: { NO_COLOR: '1' } };
  const { code, stderr } = await run('npx', ['jest', '--testTimeout=30000', 'reminders.test.js'], options);
  expect(stderr).toMatch(/Tests: +2 passed, 2 total/);
  expect(stderr).not.toMatch(/did not exit|SpillwayWarning/);
  expect(code).toBe(0);
}
