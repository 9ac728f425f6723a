/** Parts of the main suite, on the oldest and newest clients and runtimes that package.json allows. */
import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { copyCheckout, NPM_INSTALL, succeed } from '../package/support.js';
import { ROOT } from '../support/run.js';
import { tempFolder } from '../support/store.js';

async function expectToPass(checkout, files, env = {}) {
  const output = await succeed('npx', ['vitest', 'run', '--maxWorkers=2', ...files], checkout, {
    ...env,
    NO_COLOR: '1',
  });
  expect(output).toMatch(/Tests +\d+ passed/);
}

test.each([
  ['ioredis@5.11', ['test/redis', 'test/laravel/send']],
  ['bullmq@5.81 ioredis@5.11', ['test/bullmq']],
  ['ioredis@5.4.1 bullmq@5.40.0', ['test/redis/connection', 'test/redis/send', 'test/bullmq']],
  ['ioredis@6.0.0 bullmq@6.0.0', ['test/redis/connection', 'test/redis/send', 'test/bullmq']],
  ['amqplib@0.10.6', ['test/rabbitmq']],
  ['amqplib@1.0.0', ['test/rabbitmq/send']],
])('%s', async (packages, files) => {
  const checkout = tempFolder();
  copyCheckout(checkout);
  await succeed(
    'npm',
    [...NPM_INSTALL, '--ignore-scripts', '--save-dev', '--save-exact', ...packages.split(' ')],
    checkout,
  );
  await expectToPass(checkout, files);
});

test.each([22, 24, 26])('Node %d', async (version) => {
  const prefix = join(homedir(), `.cache/spillway/node-${version}`);
  const create = ['create', '-qy', '-p', prefix, '--override-channels', '-c', 'conda-forge', `nodejs=${version}`];
  if (!existsSync(join(prefix, 'bin/node'))) await succeed('micromamba', create, ROOT);
  const files = ['test/client', 'test/jobs', 'test/process/takeover', 'test/process/workers', 'test/package/install'];
  await expectToPass(ROOT, files, { PATH: `${prefix}/bin:${process.env.PATH}` });
});
