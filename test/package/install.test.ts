import { readFileSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { ROOT, run } from '../support/run.js';
import { tempFolder } from '../support/store.js';
import {
  expectJestRecipeToPass,
  expectSuiteToPass,
  IMPORTING,
  install,
  succeed,
  USE,
  usePackage,
  WORKS,
} from './support.js';

const { scratch, source, tarball } = usePackage();
const app = join(scratch, 'app');
const tool = (name) => join(ROOT, 'node_modules/.bin', name);

function node(file, source, cwd = app) {
  if (source) writeFileSync(join(cwd, file), source);
  return run(process.execPath, [file], { cwd, env: { STORE: tempFolder() } });
}

beforeAll(() => install(app, tarball), 300_000);

test('it can be imported and required, also from a worker thread, whose engine is a process', async () => {
  expect(await node('import.mjs', IMPORTING)).toEqual(WORKS);
  expect(await node('require.cjs', `const { open } = require('spillway'); ${USE}`)).toEqual(WORKS);
  expect(await node('thread.cjs', `new (require('node:worker_threads').Worker)('./import.mjs');`)).toEqual(WORKS);
});

test('a process that imports and requires it has one copy and one lane', async () => {
  const both = `const required = require('spillway');
    import('spillway').then(async (imported) => {
      const stores = [await required.open({ path: process.env.STORE }), await imported.open({ path: process.env.STORE })];
      for (const store of stores) store.queue('q').push(1);
      console.log(required.BlockedError === imported.BlockedError, require('node:fs').readdirSync(process.env.STORE + '/lanes').length);
    });`;
  expect(await node('both.cjs', both)).toMatchObject({ code: 0, stdout: 'true 1\n' });
});

test('it works in a test under Jest, Vitest and node:test, also with fake timers', async () => {
  const project = await install(join(scratch, 'runners'), tarball, 'jest@30');
  symlinkSync(join(ROOT, 'node_modules/vitest'), join(project, 'node_modules/vitest'));
  await expectSuiteToPass(project, 'jest.case.cjs', 'npx', ['jest', '--testTimeout=30000']);
  await expectSuiteToPass(project, 'vitest.case.mjs', tool('vitest'), ['run', '--testTimeout=30000']);
  await expectSuiteToPass(project, 'node.case.cjs', process.execPath);
  await expectJestRecipeToPass(project);
}, 300_000);

test('it installs beside older clients, and compiles in a CommonJS project of TypeScript 5', async () => {
  const beside = ['ioredis@5', 'bullmq@5', 'amqplib@0.10', '@types/amqplib@0.10', 'typescript@5.9', '@types/node@20'];
  const project = await install(join(scratch, 'commonjs'), tarball, ...beside);
  const imports = ['redis', 'rabbitmq', 'bullmq', 'http', 'testing'].map(
    (name) => `import * as ${name} from 'spillway/${name}';`,
  );
  const main = IMPORTING.replace('process.env.STORE', 'String(process.env.STORE)');
  writeFileSync(
    join(project, 'main.ts'),
    `${imports.join('')} export { redis, rabbitmq, bullmq, http, testing }; ${main}`,
  );
  for (const module of ['node16', 'commonjs']) {
    await succeed(
      'npx',
      ['tsc', '--strict', '--esModuleInterop', '--module', module, '--target', 'es2021', 'main.ts'],
      project,
    );
    expect(await node('main.js', undefined, project)).toEqual(WORKS);
  }
}, 300_000);

test('the documented esbuild command bundles a program with top-level await', async () => {
  const [, args] = /^esbuild (.*)$/m.exec(readFileSync(join(ROOT, 'docs/operations.md'), 'utf8'));
  writeFileSync(join(app, 'app.ts'), IMPORTING.replace('open({', 'await open({'));
  await succeed(tool('esbuild'), args.split(' '), app);
  expect(await node(/--outfile=(\S+)/.exec(args)[1])).toEqual(WORKS);
});

test.each([
  ['little address space', 'ulimit -v 4000000'],
  ['no /proc/sys', 'mount -t proc -o subset=pid proc /proc'],
])('it runs with %s', async (_, restrict) => {
  writeFileSync(join(app, 'import.mjs'), IMPORTING);
  const args = [
    '--map-root-user',
    '--mount',
    '--pid',
    '--fork',
    'sh',
    '-ec',
    `${restrict}; "$0" import.mjs`,
    process.execPath,
  ];
  expect(await run('unshare', args, { cwd: app, env: { STORE: tempFolder() } })).toEqual(WORKS);
});

test('a C library that is too old for lmdb is named', async () => {
  const binary = join(app, `node_modules/@lmdb/lmdb-linux-${process.arch}/node.napi.glibc.node`);
  const original = readFileSync(binary);
  onTestFinished(() => writeFileSync(binary, original));
  writeFileSync(binary, original.toString('latin1').replaceAll('GLIBC_2.34', 'GLIBC_9.34'), 'latin1');
  expect((await node('import.mjs', IMPORTING)).stdout).toMatch(/^ERR_INSTALL .*needs glibc 2.34/);
});

test('no broker client is installed, or needed until its subpath is imported', async () => {
  const source = `
    for (const subpath of ['ring', 'testing', 'handoff', 'beanstalkd', 'http', 'memcached', 'laravel', 'redis', 'rabbitmq', 'postgres', 'mongodb', 'kafka', 'bull-board']) {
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
    'handoff loads',
    'beanstalkd loads',
    'http loads',
    'memcached loads',
    "laravel Cannot find package 'ioredis'",
    "redis Cannot find package 'ioredis'",
    "rabbitmq Cannot find package 'amqplib'",
    "postgres Cannot find package 'pg'",
    "mongodb Cannot find package 'mongodb'",
    'kafka loads',
    "bull-board Cannot find package '@bull-board/api'",
  ]);
});

test.each(['spillway/handoff', './node_modules/spillway/dist/commonjs/handoff/index.js'])(
  '%s needs the AWS SDK for s3 alone',
  async (entry) => {
    const source = `const { directory, s3 } = require('${entry}');
      directory(process.env.STORE).create('a', Buffer.from('a'), new AbortController().signal)
        .then(console.log)
        .then(() => s3({ client: { send() {} }, bucket: 'b' }))
        .catch((error) => console.log(error.code, error.message));`;
    expect((await node('handoff.cjs', source)).stdout).toMatch(
      /^true\nERR_INSTALL .*npm install @aws-sdk\/client-s3\n$/,
    );
  },
);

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
  expect(await run(tool('attw'), [tarball])).toMatchObject({ code: 0 });

  const source = `
    import { open } from 'spillway';
    import { directory } from 'spillway/handoff';
    import { recordingDestination } from 'spillway/testing';
    directory('x').description.length;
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
  await install(project, `git+file://${source}`);
  expect(await node('import.mjs', IMPORTING, project)).toEqual(WORKS);
  expect(await run(join(project, 'node_modules/.bin/spillway'), ['--help'])).toMatchObject({ code: 0 });
}, 300_000);

test('the lockfile names no registry', () => {
  expect(readFileSync(join(ROOT, 'package-lock.json'), 'utf8')).not.toContain('"resolved"');
});
