/** Parts of the main suite on other runtimes and servers, and on the design for macOS. See run-on.sh. */
import { expect, test } from 'vitest';
import { succeed } from '../package/support.js';
import { ROOT } from '../support/run.js';

const tests = (...paths) => paths.map((path) => `test/${path}`);
const without = (pattern) => `--testNamePattern=^(?!.*(${pattern}))`;

const BASICS = tests('client/push.', 'jobs/forms', 'process/takeover');
/** What leans on V8 or on Node's insides, for where each process takes seconds to start. */
const ESSENTIALS = [
  ...BASICS,
  ...tests('ring/memory-ring', 'platform/permissions'),
  '--testNamePattern=racing writers|cannot be encoded|survives SIGKILL|awaits? closing|worker standing by.*is killed|permission model',
];
const REDIS = tests('redis/send', 'redis/forward', 'redis/connection');

test.each([
  ['node-24', [...BASICS, ...tests('ring/', 'jobs/', 'process/workers', 'platform/', 'http/answers')]],
  [
    'macos-design',
    [...BASICS, ...tests('client/flush', 'process/folder', 'process/sharing', 'process/workers', 'cli/repair')],
  ],
  ['redis-8', REDIS],
  ['valkey', REDIS],
  ['rabbitmq-4', tests('rabbitmq/send', 'rabbitmq/policies', 'rabbitmq/routes')],
  ['node-26', ESSENTIALS],
  ['node-22', ESSENTIALS],
  // Bun's stack traces do not show which handler awaits `close`. A copy of either program is not started as Node is.
  ['bun', [...BASICS, 'test/demo/demo', without('program has been removed')]],
  ['deno', [...BASICS, 'test/demo/demo', without('program has been removed')]],
])('%s', async (target, args) => {
  expect(await succeed('bash', ['test/matrix/run-on.sh', target, ...args], ROOT)).toMatch(/Tests +\d+ passed/);
});
