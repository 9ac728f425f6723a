import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { tempFolder } from '../support/store.js';

export function demo(...args) {
  const folder = tempFolder();
  const env = { ...process.env, TMPDIR: folder, TEMP: folder };
  return new Promise((resolve) => {
    const child = execFile(process.execPath, ['build/examples/demo/main.js', ...args], { env }, (_, stdout, stderr) => {
      const rows = [...stdout.matchAll(/^(\w+) +([\d,]+)$/gm)];
      const counts = Object.fromEntries(rows.map(([, name, count]) => [name, Number(count.replaceAll(',', ''))]));
      resolve({ code: child.exitCode, stdout, stderr, counts });
    });
    onTestFinished(() => void child.kill());
  });
}

export function fileWith(content) {
  const path = join(tempFolder(), 'input.jsonl');
  writeFileSync(path, content);
  return path;
}
