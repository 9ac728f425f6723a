import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { open } from 'spillway';
import { onTestFinished } from 'vitest';
import { need } from '../support/need.js';
import { ROOT, run } from '../support/run.js';
import { tempFolder } from '../support/store.js';

export const BIN = join(ROOT, 'dist/bundle/cli.js');
/** Anything but a line feed that could steer a terminal. */
export const UNSAFE = /(?!\n)[\p{Cc}\p{Bidi_Control}]/u;

export function spillway(args, options = {}) {
  return run(process.execPath, [BIN, ...args], options);
}

export async function spillwayJson(args, options = {}) {
  const { code, stdout, stderr } = await spillway([...args, '--json'], options);
  return { code, ...JSON.parse(stdout || stderr) };
}

/** A command that keeps running. With `terminal`, script(1) gives it one of 80 by 24. */
export function start(args, { terminal = false } = {}) {
  if (terminal) need('Linux');
  const line = [process.execPath, BIN, ...args].map((word) => `'${word}'`).join(' ');
  const child = terminal
    ? spawn('script', ['-qec', `stty cols 80 rows 24; exec ${line}`, '/dev/null'])
    : spawn(process.execPath, [BIN, ...args]);
  const running = { child, stdout: '', stderr: '', ended: once(child, 'close').then(([code]) => code) };
  for (const stream of ['stdout', 'stderr']) {
    child[stream].setEncoding('utf8').on('data', (text) => {
      running[stream] += text;
    });
  }
  onTestFinished(() => child.kill('SIGKILL') && running.ended);
  return running;
}

/** A folder that `fill` has used, and that nobody has open. */
export async function abandoned(fill, options = {}) {
  const store = await open({ path: tempFolder(), ...options });
  store.on('dead', () => {});
  await fill(store);
  await store.close({ timeoutMs: 0 });
  return store.path;
}

export async function bury(queue, values, reason = 'it failed') {
  const ids = queue.pushMany(values);
  const consumer = queue.consume(() => Promise.reject(new Error(reason)), { attempts: 1 });
  await queue.onEmpty();
  await consumer.close();
  return ids;
}

export function tempFile(contents, name = 'input.jsonl') {
  const path = join(tempFolder(), name);
  writeFileSync(path, contents);
  return path;
}

export function parseLines(text) {
  return text
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line));
}
