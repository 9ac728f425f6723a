/** Text and figures as people read them. */
import stringWidth from 'string-width';
import { printable } from '../base/text.js';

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

export function count(value: number): string {
  return Math.round(value).toLocaleString('en-US');
}

export function counted(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
}

export function size(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

export function duration(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(seconds / unit));
  if (seconds < 1) return `${Math.max(0, Math.round(ms))}ms`;
  if (minutes < 1) return `${seconds}s`;
  if (hours < 1) return `${minutes}m${seconds % 60}s`;
  return days < 1 ? `${hours}h${minutes % 60}m` : `${days}d${hours % 24}h`;
}

export function bar(ratio: number, columns: number): string {
  const filled = Math.floor(Math.min(1, Math.max(0, ratio)) * columns);
  return '█'.repeat(filled) + '░'.repeat(columns - filled);
}
