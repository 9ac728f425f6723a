/** Runs rows, each contender in a new process, and judges them. */
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { availableParallelism, cpus, totalmem } from 'node:os';
import { join } from 'node:path';
import { ROWS } from '../rows/index.js';
import { WIDE_ROWS } from '../rows/wide.js';
import type { Figures } from './figures.js';
import { type Measurement, measure, type Order } from './measure.js';
import { startRemote } from './remote.js';
import type { Contender, Need, Row } from './row.js';
import { Brokers, install, runtimeFor } from './supplies.js';
import type { Verdict } from './targets.js';

export interface Settings {
  isWide: boolean;
  scale: number;
  rounds: number;
  /** Where the stores go, which decides the disk that is measured. */
  folder: string;
  filter: RegExp;
}

export interface Result extends Partial<Measurement> {
  name: string;
  guarantee: string;
  verdicts: Verdict[];
  /** Stands in place of the measurement. */
  failure?: string;
}

export interface RowResult {
  id: string;
  title: string;
  results: Result[];
}

export interface Report {
  machine: string;
  versions: Record<string, string>;
  scale: number;
  rounds: number;
  rows: RowResult[];
}

const MEASURE_MODULE = new URL('./measure.js', import.meta.url).href;

export async function runRows(settings: Settings, onRow: (row: RowResult) => void): Promise<Report> {
  const { isWide, scale, rounds, filter } = settings;
  const all = isWide ? WIDE_ROWS : ROWS;
  // Elsewhere a row is measured whole, since its targets compare its contenders.
  const includes = ({ id }: Row, { name }: Contender): boolean => filter.test(isWide ? `${id}/${name}` : id);
  const rows = all.filter((row) => row.contenders.some((contender) => includes(row, contender)));
  if (rows.length === 0) throw new Error(`No row matches. There are: ${all.map(({ id }) => id).join(', ')}.`);
  install(needsOf(rows));
  const report: Report = { machine: machine(), versions: { Node: process.versions.node }, scale, rounds, rows: [] };
  mkdirSync(settings.folder, { recursive: true });
  for (const row of rows) {
    const brokers = new Brokers();
    const results: Result[] = [];
    try {
      await brokers.start(needsOf([row]), report.versions);
      for (const [contenderIndex, contender] of row.contenders.entries()) {
        if (!includes(row, contender)) continue;
        const folder = mkdtempSync(join(settings.folder, 'bench-'));
        const order = { isWide, rowId: row.id, contenderIndex, scale, rounds, folder, ...brokers.urls };
        results.push(await runContender(contender, order, results[0]));
      }
    } finally {
      await brokers.dispose();
    }
    const rowResult = { id: row.id, title: row.title, results };
    report.rows.push(rowResult);
    onRow(rowResult);
  }
  return report;
}

async function runContender(contender: Contender, order: Order, first: Result | undefined): Promise<Result> {
  const { name, guarantee, needs = [], targets = [] } = contender;
  const removeFolder = (): void => rmSync(order.folder, { recursive: true, force: true, maxRetries: 5 });
  process.on('exit', removeFolder);
  try {
    const remote = await startRemote({ runtime: runtimeFor(needs) }, MEASURE_MODULE, measure, order);
    const measurement = await remote.call(undefined);
    await remote.close();
    const [own, base] = [measurement.figures, (first ?? measurement).figures] as Required<Figures>[];
    return { name, guarantee, ...measurement, verdicts: base ? targets.map((target) => target(own, base)) : [] };
  } catch (error) {
    return { name, guarantee, verdicts: [], failure: `${(error as Error).message} Its output is above.` };
  } finally {
    process.off('exit', removeFolder);
    removeFolder();
  }
}

function needsOf(rows: readonly Row[]): Set<Need> {
  return new Set(rows.flatMap(({ contenders }) => contenders.flatMap(({ needs = [] }) => needs)));
}

function machine(): string {
  const model = cpus()[0].model === 'unknown' ? '' : ` (${cpus()[0].model})`;
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return `${process.platform} ${process.arch}, ${availableParallelism()} cores${model}, ${memory}`;
}
