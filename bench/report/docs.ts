/** Puts a report's table and charts into the docs. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Report } from '../harness/run.js';
import { ROWS } from '../rows/index.js';
import { CHARTS } from './charts.js';
import { markdownTable } from './tables.js';

const START = '<!-- results:start -->';
const END = '<!-- results:end -->';

/** A row in a later report takes the place of the same row in an earlier one. */
export function merged(reports: readonly Report[]): Report {
  const conditions = reports.map(({ machine, versions, scale, rounds }) =>
    [machine, versions.Node, scale, rounds].join(),
  );
  if (new Set(conditions).size > 1) {
    throw new Error('These results differ in machine, Node version, scale or rounds, and cannot share a table.');
  }
  const rows = new Map(reports.flatMap((report) => report.rows.map((row) => [row.id, row])));
  const versions = Object.assign({}, ...reports.map((report) => report.versions));
  return { ...reports[0], versions, rows: ROWS.flatMap(({ id }) => rows.get(id) ?? []) };
}

export function writeDocs(report: Report, folder: string): void {
  const isWhole = (id: string) => report.rows.find((row) => row.id === id)?.results.every(({ failure }) => !failure);
  const missing = ROWS.map(({ id }) => id).filter((id) => !isWhole(id));
  if (missing.length > 0) throw new Error(`Nothing was written: there are no results for ${missing.join(', ')}.`);

  const path = join(folder, 'benchmarks.md');
  const page = readFileSync(path, 'utf8');
  const [start, end] = [page.indexOf(START), page.indexOf(END)];
  if (start < 0 || end < start) throw new Error(`Nothing was written: ${path} needs the lines ${START} and ${END}.`);
  const charts = Object.entries(CHARTS).map(([name, draw]) => ({ name, svg: draw(report) }));
  for (const { name, svg } of charts) writeFileSync(join(folder, `${name}.svg`), svg);
  const images = charts.map(({ name }) => `![Chart: ${name}](${name}.svg)`);
  writeFileSync(path, [page.slice(0, start) + START, markdownTable(report), ...images, page.slice(end)].join('\n\n'));
}
