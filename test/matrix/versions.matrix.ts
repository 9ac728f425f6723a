/** Parts of the main suite, on the oldest clients that src/destinations/peers.ts allows. */
import { expect, test } from 'vitest';
import { copyCheckout, NPM_INSTALL, succeed } from '../package/support.js';
import { tempFolder } from '../support/store.js';

async function expectToPass(checkout, files) {
  const output = await succeed('npx', ['vitest', 'run', '--maxWorkers=2', ...files], checkout, {
    NO_COLOR: '1',
  });
  expect(output).toMatch(/Tests +\d+ passed/);
}

test.each([
  ['ioredis@5.11', ['test/redis', 'test/laravel/send']],
  ['bullmq@5.81 ioredis@5.11', ['test/bullmq']],
  ['bullmq@5.62.0 ioredis@5.11', ['test/bullmq/distributed']],
  // The other tests use options that these releases lack.
  [
    'ioredis@5.4.1 bullmq@5.58.0',
    ['test/redis/send', 'test/redis/forward', 'test/bullmq/send', 'test/bullmq/push-options'],
  ],
  ['ioredis@6.0.0 bullmq@6.0.0', ['test/redis/connection', 'test/redis/send', 'test/bullmq']],
  ['@aws-sdk/client-s3@3.635.0', ['test/handoff/places']],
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
