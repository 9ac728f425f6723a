import { connect } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { Daemon } from './daemon.js';
import { freePort, LOOPBACK } from './ports.js';

/** A real memcached with a port of its own. Call `dispose` at the end. */
export class MemcachedServer {
  readonly host = LOOPBACK;
  readonly port: number;
  readonly url: string;
  /** `user password`, for a server that was started with `-Y`. */
  credentials: string | undefined;
  readonly #daemon: Daemon;

  constructor(port: number, args: readonly string[]) {
    this.port = port;
    this.url = `memcached://${LOOPBACK}:${port}`;
    // It ignores -u unless it runs as root, and then needs it.
    this.#daemon = new Daemon(port, ['memcached', '-u', 'root', '-l', LOOPBACK, '-p', String(port), ...args]);
  }

  /** Starts the server, empty and on the same port as before, and waits until it is ready. */
  start(): Promise<void> {
    return this.#daemon.start();
  }

  dispose(): Promise<void> {
    return this.#daemon.end('SIGKILL');
  }

  /** All the replies, in latin1. */
  async ask(commands: readonly string[]): Promise<string> {
    const socket = connect({ port: this.port, host: LOOPBACK, noDelay: true });
    if (this.credentials) {
      socket.write(`set auth 0 0 ${this.credentials.length}\r\n${this.credentials}\r\n`);
      await new Promise((resolve) => socket.once('readable', resolve));
      socket.read();
    }
    socket.write([...commands, 'quit', ''].join('\r\n'), 'latin1');
    return (await buffer(socket)).toString('latin1');
  }

  async set(key: string, value: string): Promise<void> {
    await this.ask([`set ${key} 0 0 ${value.length}`, value]);
  }

  async get(key: string): Promise<string | undefined> {
    return valuesIn(await this.ask([`get ${key}`]))[0]?.toString();
  }

  /** Takes what a consumer would, in its order. */
  async take(key: string): Promise<Buffer[]> {
    const [read, written] = [Number((await this.get(`${key}r`)) ?? 0), Number((await this.get(`${key}w`)) ?? 0)];
    if (written <= read) return [];
    const commands = [`incr ${key}r ${written - read}`];
    for (let slot = read + 1; slot <= written; slot++)
      commands.push(`get ${key}${slot}`, `delete ${key}${slot} noreply`);
    return valuesIn(await this.ask(commands));
  }

  async takeValues(key: string): Promise<unknown[]> {
    return (await this.take(key)).map((value) => JSON.parse(String(value)));
  }
}

function valuesIn(replies: string): Buffer[] {
  const values: Buffer[] = [];
  const header = /VALUE \S+ \d+ (\d+)\r\n/g;
  for (let match = header.exec(replies); match; match = header.exec(replies)) {
    const start = header.lastIndex;
    header.lastIndex += Number(match[1]);
    values.push(Buffer.from(replies.slice(start, header.lastIndex), 'latin1'));
  }
  return values;
}

/** By default it does not evict. */
export async function startMemcached(args: readonly string[] = ['-M']): Promise<MemcachedServer> {
  const server = new MemcachedServer(await freePort(), args);
  await server.start();
  return server;
}
