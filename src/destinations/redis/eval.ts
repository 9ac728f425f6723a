/**
 * ioredis joins a command in a new buffer, an argument at a time. For a large batch, Redis would wait for that copy, and V8
 * collect it in full. For a small one, it would be a fifth of the cost of forwarding.
 */
import type { Socket } from 'node:net';
import * as ioredis from 'ioredis';

/** A lone buffer of up to this size is joined all the same, since one write costs less than several. */
const JOINED_MAX_BYTES = 2048;
const [CR, LF] = [13, 10];

const toBulk = (text: string): string => `$${Buffer.byteLength(text)}\r\n${text}\r\n`;

/** A script with its keys, which are encoded once. */
export class KeyedScript {
  readonly args: readonly string[];
  readonly encoded: string;

  constructor(script: string, ...keys: string[]) {
    this.args = [script, String(keys.length), ...keys];
    this.encoded = ['eval', ...this.args].map(toBulk).join('');
  }
}

/** Its ARGV are `texts` and then `buffers`. It writes those as they are, so they must not change until it is answered. */
export class EvalCommand extends ioredis.Command {
  readonly #head: string;
  readonly #buffers: readonly Buffer[];

  constructor({ args, encoded }: KeyedScript, texts: readonly string[], buffers: readonly Buffer[]) {
    super('eval', args as string[]);
    this.#head = `*${1 + args.length + texts.length + buffers.length}\r\n${encoded}${texts.map(toBulk).join('')}`;
    this.#buffers = buffers;
  }

  override toWritable(socket: Socket): string | Buffer {
    const buffers = this.#buffers;
    if (buffers.length === 1 && buffers[0].length <= JOINED_MAX_BYTES) return joined(this.#head, buffers[0]);
    let text = this.#head;
    socket.cork();
    for (const buffer of buffers) {
      socket.write(`${text}$${buffer.length}\r\n`);
      socket.write(buffer);
      text = '\r\n';
    }
    socket.write(text);
    socket.uncork();
    return '';
  }
}

function joined(head: string, buffer: Buffer): Buffer {
  const text = `${head}$${buffer.length}\r\n`;
  const bytes = Buffer.allocUnsafe(Buffer.byteLength(text) + buffer.length + 2);
  bytes.set(buffer, bytes.write(text));
  bytes[bytes.length - 2] = CR;
  bytes[bytes.length - 1] = LF;
  return bytes;
}
