/** The picture that `top` draws: from samples of `stats` and a terminal's size to lines of text. */
import type { QueueStats, StoreStats } from '../index.js';
import { COLUMNS, type Column, depthOf, handoffOf, troublesOf, usageOf } from './summary.js';
import { GAP, table, widthOf } from './table.js';
import { bar, clip, duration } from './text.js';

type History = Readonly<{ depths: number[]; rates: number[] }>;
type Row = Readonly<{ name: string; queue: QueueStats; history: History }>;
type Cells = Readonly<{ cells: string[]; isText: boolean }>;

const SPARKS = '▁▂▃▄▅▆▇█';
const SPARK_MIN_COLUMNS = 8;
const SPARK_MAX_COLUMNS = 40;
const NAME_MIN_COLUMNS = 16;
const TROUBLES_MAX = 3;

const DRAINS_IN: Column = {
  title: 'DRAINS IN',
  cell(queue) {
    const netPerSecond = queue.deliveredPerSecond - queue.pushedPerSecond;
    if (queue.waiting === 0) return '-';
    return netPerSecond > 0 ? duration(Math.ceil(depthOf(queue) / netPerSecond) * 1000) : 'never';
  },
};

const { state, waiting, delayed, active, dead, dropped, oldest, in: rateIn, out: rateOut } = COLUMNS;
const LEFT_TO_RIGHT = [
  state,
  waiting,
  'depths',
  delayed,
  active,
  dead,
  dropped,
  oldest,
  rateIn,
  rateOut,
  'rates',
  DRAINS_IN,
] as const;
/** A narrow terminal loses the last of these first. */
const BY_IMPORTANCE = [
  waiting,
  state,
  oldest,
  rateOut,
  'depths',
  DRAINS_IN,
  dead,
  'rates',
  rateIn,
  delayed,
  active,
  dropped,
] as const;
type Field = (typeof LEFT_TO_RIGHT)[number];

export class Dashboard {
  /** The first queue on the screen. Drawing brings it back into range. */
  scroll = 0;
  isDeepestFirst = false;
  /** Shown in place of the help line. */
  alarm: string | undefined;
  readonly #path: string;
  #stats: StoreStats | undefined;
  #rows: Row[] = [];

  constructor(path: string) {
    this.#path = path;
  }

  add(stats: StoreStats): void {
    const histories = new Map(this.#rows.map(({ name, history }) => [name, history]));
    const extended = (values: number[], value: number): number[] => [...values, value].slice(-SPARK_MAX_COLUMNS);
    this.#stats = stats;
    this.#rows = Object.entries(stats.queues).map(([name, queue]) => {
      const { depths = [], rates = [] } = histories.get(name) ?? {};
      const history = { depths: extended(depths, depthOf(queue)), rates: extended(rates, queue.deliveredPerSecond) };
      return { name, queue, history };
    });
  }

  /** At most `height` lines, none wider than `width`. */
  draw(width: number, height: number): string[] {
    if (!this.#stats) return [];
    const usage = `${bar(this.#stats.usageRatio, width < 60 ? 5 : 20)} ${usageOf(this.#stats)}`;
    const troubles = troublesOf(this.#stats);
    if (troubles.length > TROUBLES_MAX) {
      troubles.splice(TROUBLES_MAX - 1, Infinity, `${troubles.length - TROUBLES_MAX + 1} more are down or blocked.`);
    }
    const head = [`spillway top  ${this.#path}`, usage, ...handoffOf(this.#stats), ''];
    const total = this.#rows.length;
    const room = Math.max(1, height - head.length - troubles.length - 3);
    this.scroll = Math.max(0, Math.min(this.scroll, total - room));
    const sorted = this.isDeepestFirst
      ? this.#rows.toSorted((a, b) => depthOf(b.queue) - depthOf(a.queue))
      : this.#rows;
    const rows = sorted.slice(this.scroll, this.scroll + room);
    const place = total > room ? `${this.scroll + 1}-${this.scroll + rows.length} of ${total}, ↑↓ scroll, ` : '';
    const body = total === 0 ? ['No queues yet.'] : layOut(rows, width);
    const lines = [
      ...head,
      ...body,
      '',
      ...troubles,
      this.alarm ?? `${place}s sorts by ${this.isDeepestFirst ? 'name' : 'depth'}, q quits`,
    ];
    return lines.slice(0, height).map((line) => clip(line, width));
  }
}

function layOut(rows: readonly Row[], width: number): string[] {
  const fullNames = ['QUEUE', ...rows.map(({ name }) => clip(name, width))];
  const nameMinColumns = Math.min(NAME_MIN_COLUMNS, widthOf(fullNames));
  let spare = width - nameMinColumns;
  const shown = new Set<Field>();
  for (const field of BY_IMPORTANCE) {
    const columns = GAP.length + widthOf(cellsOf(field, rows, SPARK_MIN_COLUMNS).cells);
    if (columns > spare) break;
    shown.add(field);
    spare -= columns;
  }
  const nameColumns = Math.min(widthOf(fullNames), nameMinColumns + Math.ceil(spare / 2));
  spare -= nameColumns - nameMinColumns;
  const sparkColumns = Math.min(SPARK_MAX_COLUMNS, SPARK_MIN_COLUMNS + Math.floor(spare / 2));
  const columns = [
    { cells: fullNames.map((name) => clip(name, nameColumns)), isText: true },
    ...LEFT_TO_RIGHT.filter((field) => shown.has(field)).map((field) => cellsOf(field, rows, sparkColumns)),
  ];
  return table(
    fullNames.map((_, row) => columns.map(({ cells }) => cells[row])),
    columns.map(({ isText }) => !isText),
  );
}

function cellsOf(field: Field, rows: readonly Row[], sparkColumns: number): Cells {
  if (typeof field !== 'string') {
    return { cells: [field.title, ...rows.map(({ queue }) => field.cell(queue))], isText: 'isText' in field };
  }
  const lines = rows.map(({ history }) => sparkline(history[field].slice(-sparkColumns)).padEnd(sparkColumns));
  return { cells: [field === 'depths' ? 'DEPTH' : 'RATE OUT', ...lines], isText: true };
}

/** From zero to the highest value. Only zero gets the lowest bar. */
function sparkline(values: readonly number[]): string {
  const highest = Math.max(...values) || 1;
  return values.map((value) => SPARKS[Math.ceil((Math.max(0, value) / highest) * (SPARKS.length - 1))]).join('');
}
