/** Results go to standard output and everything else to standard error. Users' text reaches neither unescaped. */
import { messageOf } from '../base/errors.js';
import { printable, printableLines } from '../base/text.js';
import { isBrokenPipe } from '../platform/errno.js';
import { onStopRequest } from '../platform/stop-request.js';
import { type Arguments, CommandError } from './command.js';

export const CLEAR_LINE = '\r\x1b[K';

// Each write is told of its own failure.
process.stdout.on('error', () => {});
process.stderr.on('error', () => {});

/** Waits for a slow reader. Resolves to `false` if the reader has gone, as `head` does. */
export function write(text: string): Promise<boolean> {
  return new Promise((resolve, reject) => {
    process.stdout.write(text, (error) => {
      if (!error || isBrokenPipe(error)) resolve(!error);
      else reject(new CommandError('ERR_OUTPUT', `The output is incomplete: ${messageOf(error)}.`));
    });
  });
}

/** JSON stays the same JSON, since `printable` writes JSON's own escapes. */
export function print(text: string): Promise<boolean> {
  return write(`${printableLines(text)}\n`);
}

export function report(args: Arguments, result: object, lines: readonly string[]): Promise<boolean> {
  return print(args.has('json') ? JSON.stringify(result) : lines.map(printable).join('\n'));
}

export function note(line: string): void {
  process.stderr.write(`${process.stderr.isTTY ? CLEAR_LINE : ''}${printable(line)}\n`);
}

/** Aborts at the first request to stop, so that the command can end in good order. A second one ends the process. */
export function stopSignal(): AbortSignal {
  const controller = new AbortController();
  onStopRequest((exitCode) => (controller.signal.aborted ? process.exit(exitCode) : controller.abort()));
  return controller.signal;
}
