/**
 * One connection to memcached, in its text protocol. Commands are pipelined and the replies come in the same order.
 * All text is latin1, one character for each byte, so that values of any kind pass unchanged.
 */
import { connect, type Socket } from 'node:net';
import { setTimeout } from '../../base/clock.js';
import { type Body, ByteWriter, roomFor, sizeOf } from '../byte-writer.js';

export type Address = Readonly<{ host?: string; port?: number; path?: string; username?: string; password?: string }>;

interface Item {
  readonly flags: string;
  readonly value: string;
  /** The version that `cas` compares with. */
  readonly version: string;
}

export interface Reply {
  /** The last line, such as `STORED`, `END` or an error. */
  readonly status: string;
  /** The items of a `gets`, or the values of a `stats`. */
  readonly items?: ReadonlyMap<string, Item>;
}

interface Call {
  readonly replies: Reply[];
  readonly count: number;
  resolve(replies: Reply[]): void;
}

const CRLF = '\r\n';
const NO_FLAGS_OR_EXPIRY = Buffer.from(' 0 0 ');
const COMMAND_REST_BYTES = 32;
/** The server works on one write while the next is put together. */
const COMMANDS_PER_WRITE = 250;
export const STORED: Reply = { status: 'STORED' };
const STORED_LINE = STORED.status + CRLF;
/** Far above any line of the protocol: more means that something else is listening. */
const LINE_MAX_BYTES = 64 * 1024;
/** While this many replies are owed, the server stays busy through a pause of `REST_MS` in our reading. */
const REST_OWED_MIN = 1500;
const REST_MS = 1;
/** Every connection of a thread reads into this, since each read is used up before the next. */
const inbox = Buffer.allocUnsafeSlow(64 * 1024);

export class MemcachedClient {
  readonly socket: Socket;
  readonly #lifetime: AbortController;
  readonly #calls: Call[] = [];
  #items: Map<string, Item> | undefined;
  #unread = '';
  #owedCount = 0;

  constructor({ host, port = 11211, path }: Address, lifetime: AbortController) {
    this.#lifetime = lifetime;
    const onread = { buffer: inbox, callback: (sizeBytes: number) => this.#receive(sizeBytes) };
    this.socket = connect({ host, port, path, noDelay: true, signal: lifetime.signal, onread });
    this.socket.on('error', (error) => lifetime.abort(error));
    this.socket.on('close', () => lifetime.abort('the connection was closed'));
  }

  /** Resolves to a reply for each command. It stays pending if the connection ends first. */
  ask(...commands: string[]): Promise<Reply[]> {
    this.socket.write(commands.join(CRLF) + CRLF, 'latin1');
    return this.#await(commands.length);
  }

  /** As `ask`, with an `add` for each value, under the key and a number that counts up from `first`. */
  addAll(key: string, first: number, values: readonly Body[]): Promise<Reply[]> {
    const start = Buffer.from(`add ${key}`);
    const writer = new ByteWriter(roomFor(values, start.length + COMMAND_REST_BYTES));
    for (let from = 0; from < values.length; from += COMMANDS_PER_WRITE) {
      const offset = writer.length;
      const end = Math.min(values.length, from + COMMANDS_PER_WRITE);
      for (let index = from; index < end; index++) writeAdd(writer, start, first + index, values[index]);
      this.socket.write(writer.bytes.subarray(offset));
    }
    return this.#await(values.length);
  }

  #await(count: number): Promise<Reply[]> {
    this.#owedCount += count;
    return new Promise((resolve) => this.#calls.push({ replies: [], count, resolve }));
  }

  /** Returns whether to go on reading at once. A pause saves the server from waking us for every twenty replies. */
  #receive(sizeBytes: number): boolean {
    this.#read(this.#unread + inbox.toString('latin1', 0, sizeBytes));
    if (this.#owedCount < REST_OWED_MIN || sizeBytes === inbox.length) return true;
    setTimeout(() => this.socket.resume(), REST_MS);
    return false;
  }

  #read(text: string): void {
    let offset = 0;
    for (let end = this.#readOne(text, 0); end > 0; end = this.#readOne(text, offset)) offset = end;
    this.#unread = text.slice(offset);
    if (this.#unread.length > LINE_MAX_BYTES && !this.#unread.startsWith('VALUE ')) {
      this.#lifetime.abort('it does not speak the memcached protocol');
    }
  }

  /** Reads a line, with its value if it has one. Returns where that ends, or 0 if it is not whole yet. */
  #readOne(text: string, start: number): number {
    if (text.startsWith(STORED_LINE, start)) {
      this.#answer(STORED);
      return start + STORED_LINE.length;
    }
    const lineEnd = text.indexOf(CRLF, start);
    if (lineEnd < 0) return 0;
    const line = text.slice(start, lineEnd);
    const next = lineEnd + CRLF.length;
    const [word, name, flags, length, version] = line.split(' ');
    if (word !== 'VALUE' && word !== 'STAT') {
      this.#answer({ status: line, items: this.#items });
      this.#items = undefined;
      return next;
    }
    const end = word === 'STAT' ? next : next + Number(length) + CRLF.length;
    if (!(end <= text.length)) return 0;
    this.#items ??= new Map();
    this.#items.set(name, { flags, version, value: word === 'STAT' ? flags : text.slice(next, end - CRLF.length) });
    return end;
  }

  #answer(reply: Reply): void {
    const [call] = this.#calls;
    this.#owedCount--;
    if (!call) this.#lifetime.abort('it sent a reply to no command');
    else if (call.replies.push(reply) === call.count) this.#calls.shift()?.resolve(call.replies);
  }
}

function writeAdd(writer: ByteWriter, start: Buffer, slot: number, value: Body): void {
  writer.addBytes(start);
  writer.addDigits(slot);
  writer.addBytes(NO_FLAGS_OR_EXPIRY);
  writer.addDigits(sizeOf(value));
  endLine(writer);
  writer.addBody(value);
  endLine(writer);
}

function endLine(writer: ByteWriter): void {
  writer.addByte(CRLF.charCodeAt(0));
  writer.addByte(CRLF.charCodeAt(1));
}

/** The part of a storing command that follows its key. */
export function storing(value: string, { flags = '0', seconds = 0, version = '' } = {}): string {
  return ` ${flags} ${seconds} ${value.length}${version && ` ${version}`}${CRLF}${value}`;
}
