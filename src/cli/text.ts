/** Text and figures as people read them. */
import { printable } from '../base/text.js';
import { isNarrow, textWidth } from './width.js';

export { count, counted, duration, size } from '../base/figures.js';

/** Made at first use, since that loads ICU's rules. */
let graphemes: Intl.Segmenter | undefined;

/** Printable, and cut to a number of terminal columns. */
export function clip(text: string, columns: number): string {
  // No text is worth measuring to its end: a body may have megabytes.
  const start = printable(text.length > columns * 16 ? `${text.slice(0, columns * 16)}…` : text);
  if (textWidth(start) <= columns) return start;
  if (isNarrow(start)) return `${start.slice(0, Math.max(0, columns - 1))}…`;
  graphemes ??= new Intl.Segmenter();
  let kept = '';
  let room = columns - 1;
  for (const { segment } of graphemes.segment(start)) {
    room -= textWidth(segment);
    if (room < 0) break;
    kept += segment;
  }
  return `${kept}…`;
}

export function bar(ratio: number, columns: number): string {
  const filled = Math.floor(Math.min(1, Math.max(0, ratio)) * columns);
  return '█'.repeat(filled) + '░'.repeat(columns - filled);
}
