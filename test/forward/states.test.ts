import { expect, test } from 'vitest';
import { nextState } from '../../dist/client/forwarder/states.js';

test.each([
  ['unclaimed', 'standby', 'standby'],
  ['taken', 'sending', 'paused'],
  ['fits', 'sending', 'sending'],
  ['remote-full', 'waiting-for-room', 'paused'],
  ['failed', 'backing-off', 'backing-off'],
  ['done', 'taking', 'paused'],
])('%s leads to %s, to %s if paused, and to stopped if closing', (name, running, paused) => {
  const next = ['run', 'pause', 'stop'].map((intent) => nextState({ name }, intent, false).name);
  expect(next).toEqual([running, paused, 'stopped']);
});

test('with a limit on the remote depth, a batch is measured before it is sent', () => {
  const batch = {};
  expect(nextState({ name: 'taken', batch }, 'run', true)).toEqual({ name: 'measuring', batch });
});
