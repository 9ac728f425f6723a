import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { onTestFinished } from 'vitest';

/** Starts a consumer that ends with the test. Adds what it prints to `lines`, errors and warnings included. */
export function startWorker(command, args, { lines = [], env = {}, cwd = undefined } = {}) {
  const worker = spawn(command, args, { cwd, env: { ...process.env, ...env } });
  onTestFinished(() => void worker.kill('SIGKILL'));
  for (const input of [worker.stdout, worker.stderr]) createInterface({ input }).on('line', (line) => lines.push(line));
  return lines;
}

/** The values of the lines that read `ran JSON`. */
export const ranIn = (lines) =>
  lines.filter((line) => line.startsWith('ran ')).map((line) => JSON.parse(line.slice(4)));
