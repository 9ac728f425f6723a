import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished } from 'vitest';

/** How a process ends that has sent itself SIGKILL. */
export const SELF_KILLED = process.platform === 'win32' ? { code: 1, signal: null } : { code: null, signal: 'SIGKILL' };

const EVALUATE = process.versions.deno ? ['eval'] : ['--input-type=module', '-e'];
const root = fileURLToPath(new URL('../..', import.meta.url));

/**
 * Runs ES module source, or a file given by URL, in a process that is killed when the test ends. It can import
 * 'spillway', and finds `input` in `JSON.parse(process.env.INPUT)`.
 */
export function startScript(source, input = {}, { flags = [], prefix = [], env = {} } = {}) {
  const program = source instanceof URL ? [fileURLToPath(source)] : [...EVALUATE, source];
  const [command, ...rest] = [...prefix, process.execPath, ...flags, ...program];
  const child = spawn(command, rest, { cwd: root, env: { ...process.env, ...env, INPUT: JSON.stringify(input) } });
  const lines = [];
  const script = {
    child,
    lines,
    stderr: '',
    ended: once(child, 'close').then(([code, signal]) => ({ code, signal })),
    /** Waits until the script has printed this line. */
    printed: (line) => expect.poll(() => (lines.includes(line) ? line : script.stderr), { interval: 5 }).toBe(line),
    kill() {
      child.kill('SIGKILL');
      return script.ended;
    },
  };
  createInterface({ input: child.stdout }).on('line', (line) => lines.push(line));
  child.stderr.on('data', (chunk) => {
    script.stderr += chunk;
  });
  onTestFinished(() => script.kill());
  return script;
}
