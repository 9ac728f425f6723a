/** A chart brings its own background, so that it reads the same on a light page and a dark one. */
export const WIDTH = 800;
export const MARGIN = 24;
export const COLORS = {
  paper: '#ffffff',
  ink: '#1f2328',
  faint: '#59636e',
  grid: '#d8dee4',
  ours: '#0969da',
  peer: '#9aa4af',
  others: ['#bc4c00', '#59636e'],
  outage: '#ffe3e0',
} as const;

type Attributes = Record<string, string | number>;

export function element(name: string, attributes: Attributes, content = ''): string {
  const round = (value: string | number) => (typeof value === 'number' ? Number(value.toFixed(2)) : value);
  const pairs = Object.entries(attributes).map(([key, value]) => ` ${key}="${round(value)}"`);
  return `<${name}${pairs.join('')}>${content}</${name}>`;
}

export function text(x: number, y: number, words: string, attributes: Attributes = {}): string {
  return element('text', { x, y, ...attributes }, words.replaceAll('&', '&amp;').replaceAll('<', '&lt;'));
}

export function polyline(points: readonly (readonly number[])[], stroke: string, width = 2.5): string {
  const path = points.map((point) => point.map((value) => value.toFixed(1))).join(' ');
  return element('polyline', { points: path, fill: 'none', stroke, 'stroke-width': width, 'stroke-linejoin': 'round' });
}

/** A level line across a plot, labelled on its left. */
export function gridLine(left: number, right: number, y: number, label: string): string {
  const line = element('line', { x1: left, x2: right, y1: y, y2: y, stroke: COLORS.grid });
  return line + text(left - 8, y + 4, label, { 'text-anchor': 'end', fill: COLORS.faint });
}

export function chart(title: string, subtitle: string, height: number, parts: readonly string[]): string {
  const font = { 'font-family': 'Helvetica, Arial, sans-serif', 'font-size': 13, fill: COLORS.ink };
  const frame = {
    x: 0.5,
    y: 0.5,
    width: WIDTH - 1,
    height: height - 1,
    rx: 8,
    fill: COLORS.paper,
    stroke: COLORS.grid,
  };
  const body = [
    element('title', {}, title),
    element('rect', frame),
    text(MARGIN, 34, title, { 'font-size': 18, 'font-weight': 'bold' }),
    text(MARGIN, 55, subtitle, { fill: COLORS.faint }),
    ...parts,
  ];
  const size = { width: WIDTH, height, viewBox: `0 0 ${WIDTH} ${height}` };
  return `${element('svg', { xmlns: 'http://www.w3.org/2000/svg', role: 'img', ...size, ...font }, `\n${body.join('\n')}\n`)}\n`;
}
