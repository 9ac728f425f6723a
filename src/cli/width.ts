/** string-width takes a fifth of a command's time to load, and most output does not need it. */
import { createRequire } from 'node:module';

let stringWidth: ((text: string) => number) | undefined;

/** Whether each character is known to take one column. */
export function isNarrow(text: string): boolean {
  return !/[^ -~…█░]/.test(text);
}

/** In terminal columns. */
export function textWidth(text: string): number {
  if (isNarrow(text)) return text.length;
  if (!stringWidth) {
    // Under this name, file tracers follow it.
    const require = createRequire(import.meta.url);
    stringWidth = (require('string-width') as typeof import('string-width')).default;
  }
  return stringWidth(text);
}
