import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { Audit } from '../../build/examples/demo/audit.js';
import { messageText } from '../../build/examples/demo/plan.js';
import { freePort, LOOPBACK } from '../support/ports.js';
import { demo, fileWith } from './support.js';

test('the sample reaches a file through an outage and a kill', async () => {
  const { code, stdout, stderr, counts } = await demo();
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  const entries = readFileSync(/the file (.*)/.exec(stdout)[1], 'utf8')
    .trimEnd()
    .split('\n');
  const distinct = new Set(entries).size;
  const repeated = entries.length - distinct;
  expect(counts).toEqual({ accepted: distinct, delivered: distinct, lost: 0, repeated, altered: 0, reordered: 0 });
  const atKill = /accepted (\S+), delivered (\S+)\nKilled process \d+ with SIGKILL/.exec(stdout);
  const [accepted, delivered] = atKill.slice(1).map((count) => Number(count.replaceAll(',', '')));
  expect(delivered).toBeGreaterThan(0);
  expect(accepted).toBeGreaterThan(delivered);
  expect(distinct).toBeGreaterThan(accepted);
});

test.each([
  ['a missing file', () => ['missing.jsonl'], /There is no file ".*missing.jsonl"/],
  ['a bad line', () => [fileWith('{}\n\n{"a":\x1b[2J\n')], /^Line 3 of .* is not JSON \P{Cc}*\n$/u],
  ['an empty file', () => [fileWith('\n')], /is empty/],
  ['another encoding', () => [fileWith(Buffer.from('"é"', 'latin1'))], /not UTF-8/],
  ['a bad URL', () => ['--redis', 'localhost'], /takes a URL/],
  ['no Redis', async () => ['--redis', `redis://:secret@${LOOPBACK}:${await freePort()}`], /^(?!.*secret).*REFUSED/],
])('%s is explained', async (_, args, message) => {
  expect(await demo(...(await args()))).toMatchObject({ code: 1, stdout: '', stderr: expect.stringMatching(message) });
});

test('the audit notices each kind of fault', () => {
  const lines = ['1', '2', '3'];
  const audit = new Audit(lines, 12);
  for (const n of [4, 0, 1, 1, 2, 3]) audit.add(messageText(lines, n));
  for (const entry of ['{"n":5,"value":1}', 'junk', messageText(lines, 12)]) audit.add(entry);
  expect(audit).toMatchObject({ delivered: 5, repeated: 1, reordered: 1, altered: 3 });
  expect(audit.lost([2, 2, 2, 1])).toBe(2);
});
