import { readFileSync } from 'node:fs';

/** The store's default limit, less the demo's own wrapping. */
const LINE_MAX_BYTES = 16 * 2 ** 20 - 64;

/** The values of a JSON Lines file, as text. */
export function readLines(path: string): string[] {
  const name = JSON.stringify(path);
  let text: string;
  try {
    text = new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path));
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    if (code === 'ENOENT') throw new Error(`There is no file ${name}. Check the path.`);
    if (error instanceof TypeError) throw new Error(`${name} is not UTF-8 text. Save it as UTF-8.`);
    throw new Error(`${name} cannot be read: ${message}`);
  }
  const lines = text.split(/\r\n?|\n/).map((line) => line.trim());
  for (const [index, line] of lines.entries()) {
    const place = `Line ${index + 1} of ${name}`;
    if (Buffer.byteLength(line) > LINE_MAX_BYTES) throw new Error(`${place} is too long: a message may have 16 MiB.`);
    try {
      if (line !== '') JSON.parse(line);
    } catch (error) {
      throw new Error(`${place} is not JSON (${(error as Error).message}). Put one whole JSON value on each line.`);
    }
  }
  const values = lines.filter((line) => line !== '');
  if (values.length === 0) throw new Error(`${name} is empty. Put one JSON value on each line.`);
  return values;
}
