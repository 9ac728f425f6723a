/** How both soaks begin and end. */
import { rmSync } from 'node:fs';

export function countOf(flag: string, text: string | undefined): number {
  const count = Number(text);
  if (Number.isSafeInteger(count) && count >= 1) return count;
  console.error(`--${flag} must be a whole number of at least 1.`);
  process.exit(2);
}

export function conclude(folder: string, figures: Record<string, object>, troubles: string[], isClean: boolean): void {
  for (const [title, counts] of Object.entries(figures)) {
    const parts = Object.entries(counts).map(([name, count]) => `${count} ${name}`);
    console.log(`${title}: ${parts.join(', ')}`);
  }
  for (const trouble of new Set(troubles)) console.log(`trouble: ${trouble}`);
  if (isClean) rmSync(folder, { recursive: true });
  else process.exitCode = 1;
  console.log(isClean ? 'passed' : `FAILED. The store and the journals are kept in ${folder}.`);
}
