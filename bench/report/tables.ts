/** Results as text: for the terminal, and for the docs. */
import { type Figures, formatFigure, formatMs, formatNumber, type Metric } from '../harness/figures.js';
import type { Report, Result, RowResult } from '../harness/run.js';

export const plainName = (name: string): string => name.replaceAll('`', '');

function figuresText({ figures = {}, failure }: Result): string {
  if (failure) return `FAILED: ${failure}`;
  return Object.entries(figures)
    .map(([metric, value]) => formatFigure(metric as Metric, value))
    .join(', ');
}

function verdictsText({ verdicts }: Result): string {
  return verdicts.map(({ target, actual, isMet }) => `${target}: ${actual}, ${isMet ? 'met' : 'MISSED'}`).join('; ');
}

/** How far apart the fastest and the slowest round were. */
function spreadText({ figures, rounds = [] }: Result): string {
  if (!figures?.perSecond || rounds.length < 2) return '';
  const rates = rounds.map(({ perSecond }) => perSecond as number);
  return ` ±${Math.round((50 * (Math.max(...rates) - Math.min(...rates))) / figures.perSecond)}%`;
}

function aligned(lines: readonly string[][]): string {
  const widths = lines[0].map((_, column) => Math.max(...lines.map((cells) => cells[column].length)));
  const pad = (cell: string, column: number): string => cell.padEnd(widths[column]);
  return lines.map((cells) => cells.map(pad).join('  ').trimEnd()).join('\n');
}

export function rowText({ id, title, results }: RowResult): string {
  const lines = results.map((result) => [
    `  ${plainName(result.name)}`,
    figuresText(result).replace(/(?<=\/s)/, spreadText(result)),
    verdictsText(result),
    `[${result.guarantee}]`,
  ]);
  return `${title} (${id})\n${aligned(lines)}\n`;
}

export function conditionsText({ machine, versions, scale, rounds }: Report): string {
  const software = Object.entries(versions).map(([name, version]) => `${name} ${version}`);
  const size = scale === 1 ? '' : `, with every size at ${scale} times the stated one`;
  return `Measured on ${machine}, with ${software.join(', ')}. ${rounds === 1 ? 'One round' : `Medians of ${rounds} rounds`}${size}.`;
}

export function summaryText(report: Report): string {
  const verdicts = report.rows.flatMap(({ id, results }) =>
    results.flatMap((each) => each.verdicts.map(({ isMet }) => ({ id, isMet }))),
  );
  const missed = verdicts.filter(({ isMet }) => !isMet);
  const where = missed.length === 0 ? '' : ` Missed in: ${[...new Set(missed.map(({ id }) => id))].join(', ')}.`;
  return `${conditionsText(report)}\n${verdicts.length - missed.length} of ${verdicts.length} targets met.${where}`;
}

export function markdownTable(report: Report): string {
  const lines = report.rows.flatMap(({ title, results }) =>
    results.map((result, index) => [
      index === 0 ? `**${title}**` : '',
      result.name,
      figuresText(result),
      verdictsText(result).replaceAll('MISSED', '**missed**'),
      result.guarantee,
    ]),
  );
  const head = ['Work', 'Contender', 'Result', 'Target', 'Guarantee'];
  const table = [head, head.map(() => '---'), ...lines].map((cells) => `| ${cells.join(' | ')} |`);
  return `${conditionsText(report)}\n\n${table.join('\n')}`;
}

function costText({ perSecond, messageSize }: Figures): string {
  const ms = 1000 / (perSecond as number);
  const perByte = messageSize ? ` (${formatNumber(Number(((ms * 1e6) / messageSize).toPrecision(2)))})` : '';
  return formatMs(ms) + perByte;
}

export function wideTable(report: Report): string {
  const columns = [...new Set(report.rows.flatMap(({ results }) => results.map(({ name }) => name)))];
  const lines = report.rows.map(({ id, results }) => {
    const cells = new Map(results.map(({ name, figures }) => [name, figures ? costText(figures) : 'FAILED']));
    return [id, ...columns.map((name) => cells.get(name) ?? '')];
  });
  const legend = 'Time per message (nanoseconds per byte). Without brackets: time per call.';
  return `${aligned([['', ...columns], ...lines])}\n\n${legend}\n${conditionsText(report)}`;
}
