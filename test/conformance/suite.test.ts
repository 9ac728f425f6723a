import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { conformanceTests } from 'spillway/testing';
import { expect, test } from 'vitest';

const describeWith = (fault) => ({
  module: new URL('faulty.mjs', import.meta.url),
  poison: 'poison',
  async target() {
    const arrived = [];
    const server = createServer(async (request, response) => {
      const values = await json(request).catch(() => []);
      if (request.headers.authorization === 'right') arrived.push(...values);
      else response.statusCode = 401;
      response.end();
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    return {
      port: server.address().port,
      options: ({ host, port, wrongPassword = 'right' }) => ({
        url: `http://${host}:${port}`,
        password: wrongPassword,
        fault,
      }),
      read: () => arrived,
      close: () => server.close(),
    };
  },
});

test.each([
  ['swallows errors', 'an outage', /left the queue although the server was away/],
  ['claims to be once-only', 'a kill', /messages were repeated/],
  ['claims to be once-only', 'a lost reply', /messages were repeated/],
  ['drops poison', 'a poison', /the one dead letter/],
  ['cuts a batch short', 'the largest', /messages were lost/],
  ['reverses a batch', 'the largest', /Out of order/],
  ['quotes the password', 'a wrong password', /password is shown/],
  ['logs the password', 'a wrong password', /password is shown/],
])('a destination that %s fails the case of %s', async (fault, start, complaint) => {
  const { run } = conformanceTests(describeWith(fault)).find(({ name }) => name.startsWith(start));
  await expect(run()).rejects.toThrow(complaint);
});

test.each([
  [100_000, /Waited for the queue to drain/, 1500],
  [10_000_000, /No request exceeded/, undefined],
])(
  'a batch that never shrinks fails under a limit, and so does a limit that is not met (%i)',
  async (maxRequestBytes, complaint, timeoutMs) => {
    const tests = conformanceTests({ ...describeWith('claims to be once-only'), maxRequestBytes, timeoutMs });
    await expect(tests.find(({ name }) => name.startsWith('the largest')).run()).rejects.toThrow(complaint);
  },
);

test('a case is left out only with a reason, and a module that does not load is named', async () => {
  const description = describeWith('none');
  expect(() => conformanceTests({ ...description, poison: undefined })).toThrow(/skip.poison/);
  expect(() => conformanceTests({ ...description, skip: { kill: true } })).toThrow(/kill must be a non-empty string/);
  expect(() => conformanceTests({ ...description, skip: { kil: 'slow' } })).toThrow(/unknown option "kil"/);
  await expect(conformanceTests({ ...description, module: './missing.mjs' })[0].run()).rejects.toThrow(/missing\.mjs/);
});
