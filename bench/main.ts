/** `npm run bench` */
import { readFileSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { type Report, type RowResult, runRows, type Settings } from './harness/run.js';
import { merged, writeDocs } from './report/docs.js';
import { rowText, summaryText, wideTable } from './report/tables.js';
import { ROWS } from './rows/index.js';

const USAGE = `Usage: npm run bench -- [options]

  --quick          smaller and fewer rounds
  --wide           every call and command by message size, shape, queue count and backlog
  --filter REGEXP  only the rows whose id matches; with --wide, the cells whose "id/column" matches
  --scale N        multiply every size by N
  --rounds N       timed rounds for each contender, after one to warm up
  --folder PATH    where the stores go (default: data)
  --json FILE      also save the results, with every round
  --from FILE      start from saved results: measure only what --filter names, and keep the rest
  --write          put the table and the charts into docs/

Rows: ${ROWS.map(({ id }) => id).join(', ')}`;

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const flag = { type: 'boolean' } as const;
const value = { type: 'string' } as const;
const OPTIONS = {
  help: flag,
  quick: flag,
  wide: flag,
  write: flag,
  filter: value,
  scale: value,
  rounds: value,
  folder: value,
  json: value,
  from: value,
};

/** npm runs scripts in the package's folder, and names the caller's in INIT_CWD. */
const userPath = (path: string): string => resolve(process.env.INIT_CWD ?? '', path);

async function main(): Promise<void> {
  const { values } = parseArgs({ options: OPTIONS });
  const { quick, wide, filter, from, json, write } = values;
  if (values.help) return console.log(USAGE);
  if (wide && (write || from)) throw new Error('--wide goes with neither --write nor --from.');
  if (write && filter !== undefined && !from) {
    throw new Error('--write needs every row. Save a whole run with --json FILE, then add --from FILE to --filter.');
  }
  const saved: Report | undefined = from ? JSON.parse(readFileSync(userPath(from), 'utf8')) : undefined;
  const scale = Number(values.scale ?? saved?.scale ?? (quick ? 0.25 : 1));
  const rounds = Number(values.rounds ?? saved?.rounds ?? (wide ? 2 : quick ? 3 : 5));
  if (!(scale > 0 && scale <= 100)) throw new Error('--scale takes a number above 0, up to 100.');
  if (!(Number.isInteger(rounds) && rounds > 0)) throw new Error('--rounds takes a whole number above 0.');
  const settings: Settings = {
    isWide: wide ?? false,
    scale,
    rounds,
    folder: values.folder ? userPath(values.folder) : resolve(ROOT, 'data'),
    filter: new RegExp(filter ?? ''),
  };

  const show = (row: RowResult): void => (wide ? console.error(`Measured ${row.id}`) : console.log(rowText(row)));
  const reports = saved ? [saved] : [];
  if (saved && filter === undefined) saved.rows.forEach(show);
  else reports.push(await runRows(settings, show));
  const report = saved ? merged(reports) : reports[0];

  console.log(wide ? wideTable(report) : summaryText(report));
  if (json) writeFileSync(userPath(json), `${JSON.stringify(report)}\n`);
  if (write) writeDocs(report, resolve('docs'));
  if (report.rows.some(({ results }) => results.some(({ failure }) => failure))) process.exitCode = 1;
}

// Exiting runs the hooks that end the servers and remove the stores.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));
await main().catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 1;
});
