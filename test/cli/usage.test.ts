import { chownSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { need } from '../support/need.js';
import { freePort } from '../support/ports.js';
import { ROOT } from '../support/run.js';
import { tempFolder } from '../support/store.js';
import { abandoned, spillway, spillwayJson } from './support.js';

const COMMANDS = [
  ['stats'],
  ['top'],
  ['metrics'],
  ['peek', 'q'],
  ['get', 'q', 'id'],
  ['cancel', 'q', 'id'],
  ['history', 'q'],
  ['schedules', 'q'],
  ['dead', 'q'],
  ['purge', 'q', '--state', 'dead', '--yes'],
  ['remove', 'q', '--yes'],
  ['pause', 'q'],
  ['resume', 'q'],
  ['export', 'q'],
  ['push', 'q'],
  ['drain', 'q', '--to', `beanstalkd://127.0.0.1:${await freePort()}`, '--tube', 't'],
  ['scrub'],
  ['backlogs'],
  ['take', join(ROOT, 'examples')],
  ['verify'],
  ['salvage'],
];

test('the overview lists every command', async () => {
  const { code, stdout } = await spillway(['--help']);
  expect(code).toBe(0);
  expect(stdout.match(/(?<=^ {2})\w+/gm)).toEqual(COMMANDS.map(([name]) => name));
  expect(await spillway(['help', 'push'])).toMatchObject({ code: 0, stdout: expect.stringContaining('--from-line N') });
});

test.each(COMMANDS.filter(([name]) => name !== 'backlogs'))('%s makes no store by accident', async (name, ...rest) => {
  const empty = tempFolder();
  for (const path of [empty, join(empty, 'typo')]) {
    const result = await spillwayJson([name, path, ...rest], { input: '1\n' });
    expect(result).toMatchObject({ code: 1, error: { code: 'ERR_NO_STORE' } });
  }
  expect(readdirSync(empty)).toEqual([]);
});

test.each([
  [['stat', 'x'], "'stat' is not a command"],
  [['constructor'], 'is not a command'],
  [['stats'], 'PATH is missing'],
  [['stats', 'x', 'redis://:secret@host'], 'too many arguments'],
  [['stats', 'x', '--jsn'], "Unknown option '--jsn'"],
  [['peek', 'x', 'q', '--limit', '1e3'], '--limit must be a whole number'],
  [['purge', 'x', 'q', '--yes'], 'Say what to delete'],
  [['dead', 'x', 'q', '--retry'], 'needs ids'],
  [['drain', 'x', 'q', '--max-bytes', '4096'], 'goes with --handoff'],
  [['top', 'x'], 'needs a terminal'],
  [['drain', 'x', 'q', '--to', 'redis://:secret@host'], '--rpush or --lpush or --stream'],
  [['drain', 'x', 'q', '--to', 'ftp://:secret@host'], 'must start with'],
  [['drain', 'x', 'q', '--to', 'http://host', '--rpush', 'a'], 'does not go with http://'],
  [['drain', 'x', 'q', '--to', 'http://host', '--option', 'secret'], 'KEY=VALUE'],
  [['drain', 'x', 'q', '--to', 'http://host', '--option', 'url=secret'], 'already set'],
  [['drain', 'x', 'q', '--to', 'kafka://app:secret@host'], 'use --config'],
  [['drain', 'x', 'q', '--to', 'redis://host', '--rpush', 'a', '--lpush', 'b'], 'does not go with --rpush'],
])('%j is wrong usage', async (args, reason) => {
  const { code, stdout, stderr } = await spillway(args, { cwd: tempFolder() });
  expect({ code, stdout }).toEqual({ code: 2, stdout: '' });
  expect(stderr).toContain(reason);
  expect(stderr).not.toContain('secret');
});

test('a mistyped queue is an error that names the real ones', async () => {
  const path = await abandoned((store) => store.queue('emails').push(1));
  for (const name of ['email', 'constructor']) {
    expect(await spillway(['export', path, name])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('"emails"'),
    });
  }
});

test("root is kept out of another user's store in a folder of root's", async () => {
  need('root');
  const path = await abandoned(() => {});
  chownSync(join(path, 'spillway.json'), 1234, 1234);
  expect(await spillwayJson(['stats', path])).toMatchObject({ code: 1, error: { code: 'ERR_WRONG_USER' } });
});
