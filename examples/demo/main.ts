/** `npm run demo`: reads the input, runs the story, and checks what arrived. */
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { Audit } from './audit.js';
import { readLines } from './input.js';
import { inputPath, type Plan, readReceipts, receiptPath, THREADS } from './plan.js';
import { formatCount, run, sum } from './run.js';
import { fileTarget, redisTarget, type Target } from './targets.js';

const USAGE = `Usage: npm run demo -- [FILE] [--redis URL]

Pushes the lines of FILE (JSON Lines; default: a small sample) from ${THREADS} threads, through an outage of the
destination and a SIGKILL, then checks what arrived. The destination is a temporary file, or a new list in the
Redis at URL.`;
const SAMPLE = fileURLToPath(new URL('../../../examples/demo/sample.jsonl', import.meta.url));

/** A short input is repeated, up to about 20,000 messages or 20 MB, so that there is a run to interrupt. */
function roundsOf(lines: readonly string[]): number {
  const wanted = Math.min(20_000 / lines.length, 20e6 / sum(lines.map((line) => line.length)));
  return Math.ceil(Math.max(wanted, (4 * THREADS) / lines.length));
}

async function demonstrate(lines: string[], folder: string, target: Target, signal: AbortSignal): Promise<boolean> {
  const plan: Plan = { folder, total: lines.length * roundsOf(lines), destination: target.destination };
  mkdirSync(folder);
  writeFileSync(inputPath(folder), lines.join('\n'));
  for (let thread = 0; thread < THREADS; thread++) writeFileSync(receiptPath(folder, thread), Buffer.alloc(4));
  console.log(`Input: ${formatCount(plan.total)} messages, from a file that holds ${formatCount(lines.length)}`);
  console.log(`Destination: ${target.description}\n`);

  const audit = new Audit(lines, plan.total);
  await run(plan, target, audit, signal);

  const receipts = readReceipts(folder);
  const { delivered, repeated, altered, reordered } = audit;
  const counts = { accepted: sum(receipts), delivered, lost: audit.lost(receipts), repeated, altered, reordered };
  console.log("\nEach message was read back and compared with its line and with its thread's order:");
  for (const [name, count] of Object.entries(counts)) console.log(name.padEnd(10), formatCount(count).padStart(10));
  return delivered === plan.total && altered + reordered + (target.isOnceOnly ? repeated : 0) === 0;
}

async function main(): Promise<void> {
  const options = { redis: { type: 'string' }, help: { type: 'boolean', short: 'h' } } as const;
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  if (values.help) return console.log(USAGE);
  if (positionals.length > 1) throw new Error('Give one file, and a Redis URL only after --redis.');
  // npm runs scripts in the package's folder, and names the caller's in INIT_CWD.
  const lines = readLines(resolve(process.env.INIT_CWD ?? '', positionals[0] ?? SAMPLE));

  const interrupt = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => interrupt.abort());
  const folder = mkdtempSync(join(tmpdir(), 'spillway-demo-'));
  const serviceFolder = join(folder, 'service');
  let target: Target | undefined;
  try {
    target = await (values.redis === undefined ? fileTarget(folder) : redisTarget(values.redis));
    if (!(await demonstrate(lines, serviceFolder, target, interrupt.signal))) throw new Error('The check FAILED.');
  } finally {
    // Windows deletes nothing that an engine still has open.
    rmSync(serviceFolder, { recursive: true, force: true, maxRetries: 10 });
    if (readdirSync(folder).length === 0) rmSync(folder, { recursive: true });
    await target?.close();
  }
}

await main().catch((error: Error) => {
  // A parser's message quotes the input, which must not drive the terminal.
  console.error(error.message.replace(/\p{Cc}/gu, '\uFFFD'));
  process.exitCode = 1;
});
