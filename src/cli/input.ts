/** A file of lines that can be read twice, in bounded memory: once to check it and once to use it. */
import { type FileHandle, open, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { messageOf } from '../base/errors.js';
import { openNamelessFile } from '../platform/temporary-file.js';
import { CommandError } from './command.js';
import { size } from './text.js';

export type Line = Readonly<{ number: number; bytes: Buffer }>;

const CHUNK_BYTES = 256 * 1024;
const NEWLINE = 10;

export function badLine(number: number, reason: string): CommandError {
  return new CommandError('ERR_BAD_LINE', `Line ${number}: ${reason}`);
}

export class Input {
  readonly #file: FileHandle;
  /** Fixed, so that what is appended after the check is not read. */
  readonly #sizeBytes: number;

  private constructor(file: FileHandle, sizeBytes: number) {
    this.#file = file;
    this.#sizeBytes = sizeBytes;
  }

  /** Standard input if there is no `path`. */
  static async open(path: string | undefined): Promise<Input> {
    try {
      let file = path === undefined ? await spool(process.stdin) : await open(path);
      if (!(await file.stat()).isFile()) file = await spool(file.createReadStream());
      return new Input(file, (await file.stat()).size);
    } catch (error) {
      throw new CommandError('ERR_INPUT', `${path ?? 'Standard input'} cannot be read: ${messageOf(error)}.`);
    }
  }

  /** Some lines at a time, without their line feeds. */
  async *lines(lineMaxBytes: number): AsyncGenerator<Line[]> {
    let unfinished: Buffer[] = [];
    let number = 1;
    for (let position = 0; position < this.#sizeBytes; position += CHUNK_BYTES) {
      const chunk = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, this.#sizeBytes - position));
      const { bytesRead } = await this.#file.read(chunk, 0, chunk.length, position);
      if (bytesRead < chunk.length) throw badLine(number, 'The file was cut short while it was being read.');
      const lines: Line[] = [];
      let start = 0;
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
        const bytes = chunk.subarray(start, end);
        lines.push({ number: number++, bytes: start === 0 ? Buffer.concat([...unfinished, bytes]) : bytes });
        start = end + 1;
      }
      if (start > 0) unfinished = [];
      if ((unfinished.push(chunk.subarray(start)) - 1) * CHUNK_BYTES > lineMaxBytes) {
        throw badLine(number, `It is longer than ${size(lineMaxBytes)}. Each line holds one message.`);
      }
      yield lines;
    }
    yield [{ number, bytes: Buffer.concat(unfinished) }];
  }

  close(): Promise<void> {
    return this.#file.close();
  }
}

async function spool(source: AsyncIterable<Buffer>): Promise<FileHandle> {
  try {
    const file = await openNamelessFile(tmpdir());
    await writeFile(file, source);
    return file;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).syscall === 'read') throw error;
    throw new Error(`${messageOf(error)}. A pipe is first copied to ${tmpdir()}: set TMPDIR, or name a file`);
  }
}
