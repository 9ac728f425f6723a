/** The simulator runs in a process of its own, since it takes over the handling of microtasks and rejections. */
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { IS_LINUX, SLOWNESS } from '../support/requirements.js';
import { ROOT } from '../support/run.js';
import { PROBES } from './simulator/machine/product.js';

const LONG = { timeout: 600_000 * SLOWNESS };

function simulate(...flags: string[]): Promise<string> {
  const program = join(ROOT, 'build/test/model/simulator/main.js');
  return new Promise((resolve) =>
    execFile(process.execPath, [program, ...flags], (_, out, errors) => resolve(out + errors)),
  );
}

/** The faults, features and outcomes that some seed must come to, as `--reached` names them. */
const MUST_REACH = readFileSync(join(ROOT, 'test/model/simulator/must-reach.txt'), 'utf8').trim().split('\n');

test('every probe finds its place in the build', () => {
  for (const [file, probes] of Object.entries(PROBES))
    for (const [find] of probes) expect(readFileSync(join(ROOT, 'dist', file), 'utf8'), file).toContain(find);
});

test.runIf(IS_LINUX)('fixed seeds keep every promise, and reach every fault and feature', LONG, async () => {
  const output = await simulate('--seeds', '450', '--reached');
  expect(output).toMatch(/^450 seeds .* 0 failed/m);
  expect(MUST_REACH.filter((what) => !output.includes(`reached ${what}:`))).toEqual([]);
});

test.runIf(IS_LINUX)('a seed has the same trace each time, whichever seeds ran before it', LONG, async () => {
  const digests = async (from: number, count: number): Promise<string[]> =>
    (await simulate('--from', `${from}`, '--seeds', `${count}`, '--digests', '--all')).match(/^seed .*/gm) ?? [];
  const all = await digests(1, 20);
  expect(new Set(all.map((line) => line.split(' ')[2])).size).toBe(20);
  expect(await digests(11, 10)).toEqual(all.slice(10));
  expect(await digests(19, 2)).toEqual(all.slice(18));
});
