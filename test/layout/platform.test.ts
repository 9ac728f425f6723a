import { readdirSync, readFileSync } from 'node:fs';
import { join, sep } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../support/run.js';

const SOURCE = join(ROOT, 'src');

/** What only src/platform may do, each with a line that does it. */
const FORBIDDEN = {
  'calls C': [/'koffi'|\blibc\(/, "require('koffi')"],
  'names a system path': [/['"`]\/(proc|dev|sys|tmp|run)\b/, "read('/proc/self/fd')"],
  'asks which system it is on': [/process\.(platform|arch)\b/, "process.platform === 'linux'"],
  'knows users': [/process\.[gs]ete?[ug]id|\b[ug]id\b|chown/, 'process.geteuid()'],
  'knows inodes': [/\b(ino|nlink)\b/, 'const { ino } = stats'],
  "uses the system's constants": [
    /import (?!\{( (availableParallelism|hostname|tmpdir),?)+ \}).* from 'node:os'|\bO_[A-Z]+\b/,
    'constants.O_RDWR',
  ],
  'names an errno': [
    /'E(?!RR_|RROR|ND'|VAL|XEC|XISTS|XPIRE|CHO|CONN|TIMEDOUT|NOTFOUND)[A-Z]{2,}'/,
    "code === 'ENOSPC'",
  ],
  'names a signal': [/'SIG[A-Z]+'|process\.(kill|ppid)\b/, "child.kill('SIGKILL')"],
  'starts a process': [/import (?!type ).* from 'node:child_process'/, "import { spawn } from 'node:child_process'"],
  'syncs or unlinks by itself': [/\b(fsync|fdatasync|statfs|unlink)(Sync)?\(|flush: true/, 'fsyncSync(fd)'],
  // A terminated worker may leave it open. The scan runs only in a process of its own.
  'opens a descriptor through Node': [
    /\b(open|readFile|writeFile|appendFile)Sync\(/,
    "openSync(path, 'r')",
    join('recovery', 'scan.ts'),
  ],
};

test.each(Object.entries(FORBIDDEN))('nothing outside src/platform %s', (_, [pattern, example, exempt]) => {
  expect(example).toMatch(pattern);
  const found = readdirSync(SOURCE, { recursive: true })
    .filter((file) => file.endsWith('.ts') && file !== exempt && !file.startsWith(`platform${sep}`))
    .flatMap((file) =>
      readFileSync(join(SOURCE, file), 'utf8')
        .split('\n')
        .filter((line) => !/^\s*(\/\/|\/?\*)/.test(line) && pattern.test(line))
        .map((line) => `${file}: ${line.trim()}`),
    );
  expect(found).toEqual([]);
});
