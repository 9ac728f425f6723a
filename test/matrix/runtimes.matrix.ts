/** Parts of the main suite on other runtimes and servers, and on the design for macOS. See run-on.sh. */
import { expect, test } from 'vitest';
import { succeed } from '../package/support.js';
import { ROOT } from '../support/run.js';

const STORE = ['test/ring/', 'test/client/', 'test/jobs/', 'test/process/takeover', 'test/process/workers'];
/** What leans on V8 or on Node's insides, for where each process takes seconds to start. */
const ESSENTIALS = [
  ...['test/ring/memory-ring', 'test/client/push.', 'test/jobs/forms', 'test/process/takeover', 'test/platform/permi'],
  '--testNamePattern=racing writers|survives SIGKILL|from a handler|awaits closing|owner is killed|permission model',
];
const REDIS = ['test/redis/', 'test/bullmq/send', 'test/conformance/redis'];

test.each([
  ['node-22', ESSENTIALS],
  ['node-24', [...STORE, 'test/platform/']],
  ['node-26', ESSENTIALS],
  ['bun', ['test/client/push.', 'test/jobs/forms', 'test/process/takeover', 'test/demo/demo']],
  ['deno', ['test/client/push.', 'test/jobs/forms', 'test/process/takeover', 'test/demo/demo']],
  ['macos-design', ['test/ring/', 'test/client/', 'test/jobs/', 'test/process/', 'test/cli/', 'test/recovery/']],
  ['redis-8', REDIS],
  ['valkey', REDIS],
  ['rabbitmq-4', ['test/rabbitmq/', 'test/conformance/rabbitmq']],
])('%s', async (target, args) => {
  expect(await succeed('bash', ['test/matrix/run-on.sh', target, ...args], ROOT)).toMatch(/Tests +\d+ passed/);
});
