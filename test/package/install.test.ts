/** The package as a user gets it, in a project outside the checkout. */
import { cpSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { build } from 'esbuild';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { ROOT, run } from '../support/run.js';
import { tempFolder } from '../support/store.js';

const USE = `
  open({ path: process.env.STORE }).then(async (store) => {
    store.queue('q').push('hello');
    console.log((await store.queue('q').peek())[0].data);
    await store.close();
  }, (error) => console.log(error.code, error.message));`;
const IMPORTING = `import { open } from 'spillway'; ${USE}`;
const WORKS = { code: 0, stdout: 'hello\n', stderr: '' };

const scratch = mkdtempSync(join(tmpdir(), 'spillway-package-'));
const app = join(scratch, 'app');
const tool = (name) => join(ROOT, 'node_modules/.bin', name);
let tarball = '';

async function succeed(command, args, cwd) {
  const { code, stdout, stderr } = await run(command, args, { cwd });
  if (code !== 0) throw new Error(`${command} ${args.join(' ')} failed:\n${stdout}${stderr}`);
  return stdout;
}

async function install(project, source) {
  mkdirSync(project);
  writeFileSync(join(project, 'package.json'), '{ "private": true }');
  await succeed('npm', ['install', '--prefer-offline', '--no-audit', '--no-fund', source], project);
}

function node(file, source, cwd = app) {
  if (source) writeFileSync(join(cwd, file), source);
  return run(process.execPath, [file], { cwd, env: { STORE: tempFolder() } });
}

beforeAll(async () => {
  // From a copy: packing builds, and other tests are reading dist.
  const source = join(scratch, 'source');
  const made = ['.git', 'node_modules', 'dist', 'build', 'data'].map((name) => join(ROOT, name));
  cpSync(ROOT, source, { recursive: true, filter: (file) => !made.includes(file) });
  await succeed('git', ['init', '-q'], source);
  await succeed('git', ['add', '.'], source);
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.com', '-c', 'commit.gpgsign=false'];
  await succeed('git', [...author, 'commit', '-qm', 'The package'], source);
  await succeed('ln', ['-s', join(ROOT, 'node_modules')], source);
  tarball = join(scratch, (await succeed('npm', ['pack', '--silent', '--pack-destination', scratch], source)).trim());
  await install(app, tarball);
}, 300_000);

afterAll(() => rmSync(scratch, { recursive: true, force: true }));

test('it can be imported and required, also from a worker thread, whose engine is a process', async () => {
  expect(await node('import.mjs', IMPORTING)).toEqual(WORKS);
  expect(await node('require.cjs', `const { open } = require('spillway'); ${USE}`)).toEqual(WORKS);
  expect(await node('thread.cjs', `new (require('node:worker_threads').Worker)('./import.mjs');`)).toEqual(WORKS);
});

test('no broker client is installed, or needed until its subpath is imported', async () => {
  const source = `
    for (const subpath of ['ring', 'testing', 'beanstalkd', 'http', 'memcached', 'laravel', 'redis', 'rabbitmq', 'postgres', 'mongodb', 'kafka']) {
      try {
        require('spillway/' + subpath);
        console.log(subpath, 'loads');
      } catch (error) {
        console.log(subpath, error.message.split(' imported')[0]);
      }
    }`;
  expect((await node('subpaths.cjs', source)).stdout.trim().split('\n')).toEqual([
    'ring loads',
    'testing loads',
    'beanstalkd loads',
    'http loads',
    'memcached loads',
    "laravel Cannot find package 'ioredis'",
    "redis Cannot find package 'ioredis'",
    "rabbitmq Cannot find package 'amqplib'",
    "postgres Cannot find package 'pg'",
    "mongodb Cannot find package 'mongodb'",
    'kafka loads',
  ]);
});

test('the command runs, and names the client that a destination lacks', async () => {
  const spillway = (args, input) => run(join(app, 'node_modules/.bin/spillway'), args, { cwd: app, input });
  const { version } = JSON.parse(readFileSync(join(ROOT, 'package.json'), 'utf8'));
  expect((await spillway(['--version'])).stdout).toBe(`${version}\n`);
  expect(await spillway(['push', 'store', 'q', '--create'], '1\n')).toMatchObject({ code: 0, stderr: '' });
  expect(await spillway(['verify', 'store'])).toMatchObject({ code: 0, stdout: 'No damage found in 1 message.\n' });
  const drain = await spillway(['drain', 'store', 'q', '--to', 'redis://127.0.0.1', '--rpush', 'q']);
  expect(drain).toMatchObject({ code: 1, stderr: expect.stringContaining('npm install ioredis') });
});

test('publint and are-the-types-wrong find nothing, and the types compile in both module systems', async () => {
  expect(await run(tool('publint'), ['run', '--strict', tarball])).toMatchObject({ code: 0 });
  // That rule predates require() of ES modules, which every supported Node has.
  expect(await run(tool('attw'), [tarball, '--ignore-rules', 'cjs-resolves-to-esm'])).toMatchObject({ code: 0 });

  const source = `
    import { open } from 'spillway';
    import { recordingDestination } from 'spillway/testing';
    open({ path: 'x' }).then((store) => {
      store.queue<number>('q').forward(recordingDestination<number>());
      // @ts-expect-error
      store.queue<number>('q').push('text');
    });`;
  for (const file of ['types.mts', 'types.cts']) writeFileSync(join(app, file), source);
  const flags = ['--noEmit', '--strict', '--module', 'nodenext', '--target', 'es2022', '--types', 'node'];
  const typeRoots = ['--typeRoots', join(ROOT, 'node_modules/@types')];
  const result = await run(tool('tsc'), [...flags, ...typeRoots, 'types.mts', 'types.cts'], { cwd: app });
  expect(result).toEqual({ code: 0, stdout: '', stderr: '' });
}, 120_000);

test.each([
  ['esm', 'bundle.mjs'],
  ['cjs', 'bundle.cjs'],
])('a bundle (%s) works with spillway external, and otherwise says to make it so', async (format, file) => {
  const bundle = (folder, external) =>
    build({
      stdin: { contents: IMPORTING, resolveDir: app },
      ...{ bundle: true, platform: 'node', format, external, outfile: join(folder, file), logLevel: 'silent' },
    });
  await bundle(app, ['spillway']);
  expect(await node(file)).toEqual(WORKS);
  for (const folder of [app, tempFolder()]) {
    await bundle(folder, []);
    const stdout = expect.stringMatching(/^ERR_INSTALL .*mark 'spillway' as external/);
    expect(await node(file, undefined, folder)).toEqual({ code: 0, stdout, stderr: '' });
  }
});

test.each([
  ['lmdb', '@lmdb'],
  ['koffi', '@koromix'],
])("an install without %s's binary is refused with the remedy", async (name, scope) => {
  const [present, hidden] = [join(app, 'node_modules', scope), join(scratch, 'hidden')];
  renameSync(present, hidden);
  onTestFinished(() => renameSync(hidden, present));
  const stdout = expect.stringMatching(`^ERR_INSTALL Spillway could not load ${name}.*--omit=optional`);
  expect(await node('import.mjs', IMPORTING)).toEqual({ code: 0, stdout, stderr: '' });
});

test('an install from a git URL builds itself', async () => {
  const project = join(scratch, 'from-git');
  await install(project, `git+file://${join(scratch, 'source')}`);
  expect(await node('import.mjs', IMPORTING, project)).toEqual(WORKS);
  expect(await run(join(project, 'node_modules/.bin/spillway'), ['--help'])).toMatchObject({ code: 0 });
}, 300_000);

test('the lockfile names no registry', () => {
  expect(readFileSync(join(ROOT, 'package-lock.json'), 'utf8')).not.toContain('"resolved"');
});
