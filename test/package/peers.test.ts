import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { run } from '../support/run.js';
import { tempFolder } from '../support/store.js';
import { IMPORTING, install, NPM_INSTALL, succeed, usePackage, WORKS } from './support.js';

const { scratch, tarball } = usePackage();
const app = join(scratch, 'app');
const OLD = ['@bull-board/api@6', 'amqplib@0.8', 'bullmq@3', 'ioredis@4', 'kafkajs@1', 'mongodb@3', 'pg@8.5'];

function node(file, source) {
  if (source) writeFileSync(join(app, file), source);
  return run(process.execPath, [file], { cwd: app, env: { STORE: tempFolder() } });
}

beforeAll(async () => {
  await install(app, '--save-exact', ...OLD);
  await succeed('npm', [...NPM_INSTALL, tarball], app);
}, 300_000);

test('the core installs and runs beside old versions of every optional library', async () => {
  expect(await node('core.mjs', IMPORTING)).toEqual(WORKS);
});

test.each([
  ['redis', 'ioredis', 'destinations/redis'],
  ['laravel', 'ioredis', 'destinations/laravel'],
  ['rabbitmq', 'amqplib', 'destinations/rabbitmq'],
  ['postgres', 'pg', 'integrations/postgres'],
  ['mongodb', 'mongodb', 'destinations/mongodb'],
  ['bullmq', 'bullmq', 'integrations/bullmq'],
  ['bull-board', '@bull-board/api', 'integrations/bull-board'],
])('spillway/%s names the %s that it needs, however it is loaded', async (subpath, library, folder) => {
  const loads = [
    `await import('spillway/${subpath}')`,
    `require('spillway/${subpath}')`,
    // The copy that Jest gets.
    `require('./node_modules/spillway/dist/commonjs/${folder}/index.js')`,
  ];
  for (const load of loads) {
    const { stdout } = await node('load.cjs', `(async () => ${load})().catch((e) => console.log(e.code, e.message))`);
    expect(stdout).toMatch(new RegExp(`^ERR_INSTALL .*needs ${library} [\\d.]+ or later, and [\\d.]+ is installed`));
  }
});

test.each([
  ['kafka://127.0.0.1:1', 'kafkajs'],
  ['postgres://127.0.0.1:1/db', 'pg'],
])('spillway drain --to %s does too', async (url, library) => {
  const drain = await run(join(app, 'node_modules/.bin/spillway'), ['drain', tempFolder(), 'q', '--to', url]);
  expect(drain).toMatchObject({ code: 1, stderr: expect.stringContaining(`npm install ${library}@`) });
});

test.each([
  ['8.7.0', /needs pg 8.7.1/],
  ['8.7.1', /^loaded\n$/],
  ['8.10.0-beta.1', /^loaded\n$/],
  ['10.0.0', /^loaded\n.*SpillwayWarning: .* up to 8, and 10.0.0/s],
])('pg %s gives %s', async (version, output) => {
  const file = join(app, 'node_modules/pg/package.json');
  const original = readFileSync(file, 'utf8');
  onTestFinished(() => writeFileSync(file, original));
  writeFileSync(file, JSON.stringify({ ...JSON.parse(original), version, exports: './lib/index.js' }));
  const { stdout, stderr } = await node('version.mjs', "import 'spillway/postgres'; console.log('loaded');");
  expect(stdout + stderr).toMatch(output);
});

test('s3 names the AWS SDK that it needs', async () => {
  // The version is checked before the library is loaded, so its manifest is enough.
  const folder = join(app, 'node_modules/@aws-sdk/client-s3');
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ name: '@aws-sdk/client-s3', version: '3.633.0' }));
  writeFileSync(join(folder, 'index.js'), '');
  const { stderr } = await node('s3.cjs', "require('spillway/handoff').s3({ client: { send() {} }, bucket: 'b' })");
  expect(stderr).toContain('needs @aws-sdk/client-s3 3.635.0 or later, and 3.633.0 is installed');
});

test("a library inside an application's bundle has no version to check, and loads", async () => {
  const outfile = join(tempFolder(), 'bundle.cjs');
  const stdin = { contents: "console.log(typeof require('spillway/postgres').postgres)", resolveDir: app };
  await build({ stdin, outfile, bundle: true, platform: 'node', external: ['pg-native'], logLevel: 'silent' });
  expect(await node(outfile)).toEqual({ code: 0, stdout: 'function\n', stderr: '' });
});
