import { execFile } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Audit } from '../../build/examples/demo/audit.js';
import { messageText } from '../../build/examples/demo/plan.js';
import { freePort, LOOPBACK } from '../support/ports.js';
import { startRedis } from '../support/redis.js';
import { tempFolder } from '../support/store.js';

function demo(...args) {
  const env = { ...process.env, TMPDIR: tempFolder() };
  return new Promise((resolve) => {
    const child = execFile(process.execPath, ['build/examples/demo/main.js', ...args], { env }, (_, stdout, stderr) => {
      const rows = [...stdout.matchAll(/^(\w+) +([\d,]+)$/gm)];
      const counts = Object.fromEntries(rows.map(([, name, count]) => [name, Number(count.replaceAll(',', ''))]));
      resolve({ code: child.exitCode, stdout, stderr, counts });
    });
    onTestFinished(() => void child.kill());
  });
}

function fileWith(content) {
  const path = join(tempFolder(), 'input.jsonl');
  writeFileSync(path, content);
  return path;
}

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

test('a file saved on Windows reaches a new Redis list once, and other keys stay as they are', async () => {
  const server = await startRedis();
  onTestFinished(() => server.dispose());
  const redis = server.client();
  await redis.set('other', 'kept');
  const { code, stdout, counts } = await demo(fileWith('\uFEFF{"a":"é"}\r\n\r\n[1.0]\r\n'), '--redis', server.url);
  expect(code).toBe(0);
  expect(counts).toEqual({ accepted: 20_000, delivered: 20_000, lost: 0, repeated: 0, altered: 0, reordered: 0 });
  const key = /spillway-demo:[\w-]+/.exec(stdout)[0];
  const entries = await redis.lrange(key, 0, -1);
  expect(entries).toHaveLength(20_000);
  expect(entries).toContain('{"n":0,"value":{"a":"é"}}');
  expect(entries).toContain('{"n":19999,"value":[1.0]}');
  expect((await redis.keys('*')).filter((each) => !each.startsWith(key))).toEqual(['other']);
  expect(await redis.get('other')).toBe('kept');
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
