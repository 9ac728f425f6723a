import { execFile } from 'node:child_process';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Arrivals, sms, smsBytes, smsText } from '../../build/bench/harness/messages.js';
import { addsUnder, beatenBy, keeps, medianAboveP99, under, within } from '../../build/bench/harness/targets.js';
import { dueTimesMs, trickleInto } from '../../build/bench/harness/trickle.js';
import { merged, writeDocs } from '../../build/bench/report/docs.js';
import { ROWS } from '../../build/bench/rows/index.js';
import { tempFolder } from '../support/store.js';

function bench(...args) {
  return new Promise((resolve) => {
    const child = execFile(process.execPath, ['build/bench/main.js', ...args], (_, stdout, stderr) =>
      resolve({ code: child.exitCode, stdout, stderr }),
    );
    onTestFinished(() => void child.kill());
  });
}

const TINY = ['--scale', '0.005', '--rounds', '1'];

test('rows run beside their peers, are judged and saved, and leave no store behind', async () => {
  const [folder, json] = [tempFolder(), join(tempFolder(), 'run.json')];
  const run = await bench(...TINY, '--filter', '^(push-bytes|ring|drain-list)$', '--folder', folder, '--json', json);
  expect(run.code, run.stderr).toBe(0);
  expect(run.stdout).toMatch(/lmdb put .*Spillway ≥ 3× this: [\d.,]+×, (met|MISSED)/);
  expect(run.stdout).toMatch(/\d of 5 targets met/);
  const { rows, versions } = JSON.parse(readFileSync(json, 'utf8'));
  expect(rows.map(({ id, results }) => `${id} ${results.length}`)).toEqual(['push-bytes 2', 'ring 3', 'drain-list 2']);
  for (const { figures } of rows.flatMap(({ results }) => results)) expect(figures.perSecond).toBeGreaterThan(0);
  expect(Object.keys(versions)).toEqual(['Node', 'Redis']);
  expect(readdirSync(folder)).toEqual([]);
});

test('a steady row gives all of its figures from one run, also when other processes push', async () => {
  const json = join(tempFolder(), 'run.json');
  const run = await bench(
    ...TINY,
    '--filter',
    '^steady-(jobs-100|processes)$',
    '--folder',
    tempFolder(),
    '--json',
    json,
  );
  expect(run.code, run.stderr).toBe(0);
  expect(run.stdout).toMatch(/\d of 4 targets met/);
  const results = JSON.parse(readFileSync(json, 'utf8')).rows.flatMap((row) => row.results);
  expect(results).toHaveLength(4);
  for (const { figures } of results) {
    expect(Math.min(figures.call, figures.jobCpu, figures.toStart)).toBeGreaterThan(0);
    expect(figures.written).toBeGreaterThanOrEqual(0);
  }
});

test('a trickle has the same random times in every run, and its pushers share its messages', async () => {
  const stretch = { first: 5, count: 2000, perSecond: 100 };
  const times = dueTimesMs(stretch);
  expect(dueTimesMs(stretch)).toEqual(times);
  expect(times.at(-1)).toBeLessThan(20_000);
  // Of random gaps, 1 in e is longer than their mean.
  const longGaps = times.filter((ms, at) => ms - times[at - 1] > 10);
  expect(longGaps.length / times.length).toBeCloseTo(1 / Math.E, 1);

  const short = { first: 0, count: 10, perSecond: 1000 };
  const arrivals = new Arrivals(10);
  await Promise.all([0, 1, 2].map((pusher) => trickleInto(arrivals.add, [short], { pusher, pusherCount: 3 })(short)));
  expect(() => arrivals.check()).not.toThrow();
});

test('the wide matrix gives a cost per message and per byte', async () => {
  const run = await bench(...TINY, '--wide', '--filter', '^(push-bytes|cli-export)/1KB', '--folder', tempFolder());
  expect(run.code, run.stderr).toBe(0);
  expect(run.stdout).toMatch(/^ +1KB\npush-bytes +[\d.]+ \S*s \([\d.,]+\)\ncli-export +[\d.]+ \S*s \([\d.,]+\)\n/);
});

test.each([
  [['--filter', 'ring', '--write'], /--write needs every row/],
  [['--filter', 'nothing'], /No row matches.*push-json/],
  [['--scale', 'big'], /--scale takes a number/],
])('%j is refused', async (args, message) => {
  expect(await bench(...args)).toEqual({ code: 1, stdout: '', stderr: expect.stringMatching(message) });
});

test('the check of arrivals notices a loss, a repeat and a stranger', () => {
  const check = (...messages) => {
    const arrivals = new Arrivals(3);
    for (const message of messages) arrivals.add(message);
    return () => arrivals.check();
  };
  expect(smsBytes(0)).toHaveLength(100);
  expect(check(sms(2), smsText(0), smsBytes(1))).not.toThrow();
  expect(check(sms(0), sms(1))).toThrow(/2, but there should be 3/);
  expect(check(sms(0), sms(1), sms(1))).toThrow(/2, but there should be 3/);
  expect(check(sms(0), sms(1), sms(3))).toThrow(/2, but there should be 3/);
  expect(check(sms(0), sms(1), sms(2), sms(2))).toThrow(/4, but there should be 3/);
});

test('targets compare in the right direction', () => {
  const first = { perSecond: 100, p99: 1, open: 10, memory: 30 };
  const own = { perSecond: 50, p50: 4, open: 15, memory: 40 };
  const judge = (...targets) => targets.map((target) => target(own, first).isMet);
  const met = [
    beatenBy(2),
    keeps(0.5),
    medianAboveP99(0.3),
    within('open', 2),
    under('open', 16),
    addsUnder('memory', 11),
  ];
  const missed = [
    beatenBy(3),
    keeps(0.6),
    medianAboveP99(0.2),
    within('open', 1),
    under('open', 15),
    addsUnder('memory', 9),
  ];
  expect(judge(...met)).not.toContain(false);
  expect(judge(...missed)).not.toContain(true);
});

function madeUpReport(perSecond, rows = ROWS) {
  const figures = { perSecond, p50: 0.001, p99: 0.01, p999: 0.1, max: 2, backlog: 900 };
  const series = [0, 900, 0].map((backlog, at) => [at * 5, backlog]);
  const result = ({ name, guarantee }) => ({ name, guarantee, figures, series, verdicts: [] });
  const results = rows.map(({ id, title, contenders }) => ({ id, title, results: contenders.map(result) }));
  return { machine: 'a machine', versions: { Node: '20' }, scale: 1, rounds: 5, rows: results };
}

test('the docs get one table and three charts, and only from a whole set of rows', () => {
  const folder = tempFolder();
  const path = join(folder, 'benchmarks.md');
  const original = readFileSync('docs/benchmarks.md', 'utf8');
  writeFileSync(path, original);
  const again = madeUpReport(
    7000,
    ROWS.filter(({ id }) => id === 'push-json'),
  );
  expect(() => writeDocs(again, folder)).toThrow(/no results for .*push-msgpack/);
  expect(() => merged([madeUpReport(1), { ...again, scale: 0.5 }])).toThrow(/cannot share a table/);
  expect(readFileSync(path, 'utf8')).toBe(original);

  writeDocs(madeUpReport(1000), folder);
  writeDocs(merged([madeUpReport(3000), again]), folder);
  const page = readFileSync(path, 'utf8');
  expect(page).toContain('| **Push, JSON** | Spillway `push` | 7 k/s');
  expect(page).toContain('| **Push, bytes** | Spillway `push` | 3 k/s');
  expect(page).not.toContain('| 1 k/s');
  const outside = (text) => text.replace(/<!-- results:start -->.*<!-- results:end -->/s, '');
  expect(outside(page)).toBe(outside(original));
  for (const name of ['throughput', 'latency', 'outage']) {
    expect(readFileSync(join(folder, `${name}.svg`), 'utf8')).toMatch(/^<svg (?!.*(NaN|undefined|Infinity))/s);
  }
});
