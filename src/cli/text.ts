/** Text and figures as people read them. */
import stringWidth from 'string-width';
import { printable } from '../base/text.js';

export { count, counted, duration, size } from '../base/figures.js';

const graphemes = new Intl.Segmenter();

/** Printable, and cut to a number of terminal columns. */
export function clip(text: string, columns: number): string {
  // No text is worth measuring to its end: a body may have megabytes.
  const start = printable(text.length > columns * 16 ? `${text.slice(0, columns * 16)}…` : text);
  if (stringWidth(start) <= columns) return start;
  let kept = '';
  let room = columns - 1;
  for (const { segment } of graphemes.segment(start)) {
    room -= stringWidth(segment);
    if (room < 0) break;
    kept += segment;
  }
  return `${kept}…`;
}

export function bar(ratio: number, columns: number): string {
  const filled = Math.floor(Math.min(1, Math.max(0, ratio)) * columns);
  return '█'.repeat(filled) + '░'.repeat(columns - filled);
}
