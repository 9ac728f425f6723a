import { type Figures, formatMs, formatNumber, formatRate, METRICS } from '../harness/figures.js';
import type { Report, RowResult } from '../harness/run.js';
import { OUTAGE } from '../rows/drain.js';
import { COLORS, chart, element, gridLine, MARGIN, polyline, text, WIDTH } from './svg.js';
import { plainName } from './tables.js';

const BAR_ROWS = ['push-json', 'push-msgpack', 'push-bytes', 'http', 'drain-list', 'jobs-empty'];
const PLOT = { left: 84, top: 84, bottom: 340, height: 390 };
const CENTERED = { 'text-anchor': 'middle', fill: COLORS.faint };

function rowOf(report: Report, id: string): RowResult {
  return report.rows.find((row) => row.id === id) as RowResult;
}

/** Maps `from..to` onto `start..end`. */
function linear(from: number, to: number, start: number, end: number): (value: number) => number {
  return (value) => start + ((value - from) / (to - from)) * (end - start);
}

/** Round values from zero, about five of them, the last at or past `max`. */
function ticks(max: number): number[] {
  const unit = 10 ** Math.floor(Math.log10(max / 6));
  const step = unit * ([1, 2, 5].find((factor) => max / (unit * factor) <= 6) ?? 10);
  return Array.from({ length: Math.ceil(max / step) + 1 }, (_, index) => index * step);
}

function throughput(report: Report): string {
  const left = 250;
  const parts: string[] = [];
  let y = 56;
  for (const { title, results } of BAR_ROWS.map((id) => rowOf(report, id))) {
    y += 32;
    parts.push(text(MARGIN, y, title, { 'font-weight': 'bold' }));
    const rates = results.map(({ figures }) => figures?.perSecond as number);
    const widthOf = linear(0, Math.max(...rates), 0, WIDTH - left - 100);
    for (const [index, { name }] of results.entries()) {
      y += 21;
      const width = widthOf(rates[index]);
      const fill = name.startsWith('Spillway') ? COLORS.ours : COLORS.peer;
      parts.push(
        text(left - 10, y, plainName(name), { 'text-anchor': 'end' }),
        element('rect', { x: left, y: y - 12, width, height: 15, rx: 2, fill }),
        text(left + width + 8, y, formatRate(rates[index])),
      );
    }
  }
  return chart(
    'Throughput',
    '100-byte messages a second. Longer is better; each group has its own scale.',
    y + MARGIN,
    parts,
  );
}

function latency(report: Report): string {
  const { title, results } = rowOf(report, 'push-latency');
  const metrics = ['p50', 'p99', 'p999', 'max'] as const;
  const curves = results.map(({ figures }) => metrics.map((metric) => (figures as Required<Figures>)[metric]));
  const lowest = Math.floor(Math.log10(Math.min(...curves.flat())));
  const highest = Math.ceil(Math.log10(Math.max(...curves.flat())));
  const x = linear(0, metrics.length - 1, PLOT.left + 50, WIDTH - 90);
  const y = linear(lowest, highest, PLOT.bottom, PLOT.top + 20);
  const parts = metrics.map((metric, at) => text(x(at), PLOT.bottom + 24, METRICS[metric].label, CENTERED));
  for (let power = lowest; power <= highest; power++) {
    parts.push(gridLine(PLOT.left, WIDTH - MARGIN, y(power), formatMs(10 ** power)));
  }
  for (const [index, curve] of curves.entries()) {
    const fill = [COLORS.ours, ...COLORS.others][index];
    const points = curve.map((ms, at) => [x(at), y(Math.log10(ms))]);
    parts.push(
      polyline(points, fill),
      ...points.map(([cx, cy]) => element('circle', { cx, cy, r: 4, fill })),
      text(PLOT.left + index * 170, PLOT.top, `● ${plainName(results[index].name)}`, { fill, 'font-weight': 'bold' }),
    );
  }
  const label = (ms: number, at: number) =>
    text(x(at) - 8, y(Math.log10(ms)) - 8, formatMs(ms), { fill: COLORS.ours, 'text-anchor': 'end' });
  const subtitle = 'How long the caller waits, on a logarithmic scale. Lower is better.';
  return chart(title, subtitle, PLOT.height, [...parts, ...curves[0].map(label)]);
}

function outage(report: Report): string {
  const { title, results } = rowOf(report, 'outage');
  const { series = [], figures } = results[0];
  const lastSecond = series[series.length - 1][0];
  const counts = ticks(figures?.backlog as number);
  const x = linear(0, lastSecond, PLOT.left, WIDTH - MARGIN);
  const y = linear(0, counts[counts.length - 1], PLOT.bottom, PLOT.top);
  const [from, until] = [OUTAGE.from, OUTAGE.until].map((seconds) => x(seconds * report.scale));
  return chart(title, 'Messages waiting in the store, with the default ramp. Each reached Redis once.', PLOT.height, [
    element('rect', { x: from, y: PLOT.top, width: until - from, height: PLOT.bottom - PLOT.top, fill: COLORS.outage }),
    ...counts.map((count) => gridLine(PLOT.left, WIDTH - MARGIN, y(count), formatNumber(count))),
    ...ticks(lastSecond)
      .filter((seconds) => seconds <= lastSecond)
      .map((seconds) => text(x(seconds), PLOT.bottom + 24, `${formatNumber(seconds)} s`, CENTERED)),
    text(from + 10, PLOT.top + 20, 'Redis is unreachable'),
    polyline(
      series.map(([seconds, count]) => [x(seconds), y(count)]),
      COLORS.ours,
    ),
  ]);
}

/** By file name, less `.svg`. */
export const CHARTS = { throughput, latency, outage };
