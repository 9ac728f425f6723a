import { printable } from '../base/text.js';
import { textWidth } from './width.js';

export const GAP = '  ';

export function widthOf(cells: readonly string[]): number {
  return cells.reduce((widest, cell) => Math.max(widest, textWidth(cell)), 0);
}

/** Lines with aligned columns. */
export function table(rows: readonly (readonly string[])[], alignsRight: readonly boolean[] = []): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths = cells[0].map((_, column) => widthOf(cells.map((row) => row[column])));
  return cells.map((row) =>
    row
      .map((cell, column) => {
        const padding = ' '.repeat(widths[column] - textWidth(cell));
        return alignsRight[column] ? padding + cell : cell + padding;
      })
      .join(GAP)
      .trimEnd(),
  );
}
