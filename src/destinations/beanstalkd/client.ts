/** One connection to beanstalkd. Commands are pipelined and the replies come in the same order. */
import { connect, type Socket } from 'node:net';

export type Address = Readonly<{ host?: string; port?: number; path?: string }>;

const CRLF = '\r\n';
/** Far above any reply to our commands: more means that something else is listening. */
const REPLY_MAX_BYTES = 64 * 1024;

export class BeanstalkdClient {
  readonly #socket: Socket;
  readonly #lifetime: AbortController;
  /** Who waits for each coming reply. */
  readonly #waiting: ((reply: string) => void)[] = [];
  #unread = '';

  constructor({ host, port = 11300, path }: Address, lifetime: AbortController) {
    this.#lifetime = lifetime;
    this.#socket = connect({ host, port, path, noDelay: true, signal: lifetime.signal })
      .setEncoding('latin1')
      .on('data', (chunk: string) => this.#read(chunk))
      .on('error', (error) => lifetime.abort(error))
      .on('close', () => lifetime.abort('the connection was closed'));
  }

  /** Resolves to the reply line, with its body if it has one. It stays pending if the connection ends first. */
  ask(command: string, body?: Uint8Array): Promise<string> {
    const socket = this.#socket;
    if (!socket.writableCorked) {
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    socket.write(command + CRLF);
    if (body) {
      socket.write(body);
      socket.write(CRLF);
    }
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  #read(chunk: string): void {
    let text = this.#unread + chunk;
    for (let end = replyEnd(text); end >= 0; end = replyEnd(text)) {
      const answer = this.#waiting.shift();
      if (answer) answer(text.slice(0, end));
      else this.#lifetime.abort('it sent a reply to no command');
      text = text.slice(end + CRLF.length);
    }
    this.#unread = text;
    if (text.length > REPLY_MAX_BYTES) this.#lifetime.abort('it does not speak the beanstalkd protocol');
  }
}

/** Where the first reply ends, or -1 if it is not whole yet. Only `OK <bytes>` is followed by a body. */
function replyEnd(text: string): number {
  const lineEnd = text.indexOf(CRLF);
  if (lineEnd < 0 || !text.startsWith('OK ')) return lineEnd;
  const bodyEnd = lineEnd + CRLF.length + Number(text.slice('OK '.length, lineEnd));
  return bodyEnd + CRLF.length <= text.length ? bodyEnd : -1;
}
