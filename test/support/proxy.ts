import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { freePort, LOOPBACK } from './ports.js';

/** Looks at a chunk on its way to the server. */
export type RequestTest = (chunk: Buffer) => boolean;

const SLICE_MS = 10;

interface Link {
  readonly client: Socket;
  readonly server: Socket;
  losesReply: boolean;
  requestBytes: number;
}

/** A loopback TCP proxy that breaks the network on demand. Call `close` at the end. */
export class TcpProxy {
  readonly host = LOOPBACK;
  readonly port: number;
  /** The port behind the proxy. A change applies to new connections. */
  targetPort: number;
  /** How many connections were let through so far. */
  accepted = 0;
  /** How many chunks from the server were thrown away so far. */
  swallowed = 0;
  readonly #listener = createServer({ noDelay: true }, (client) => this.#accept(client));
  readonly #links = new Set<Link>();
  #mode: 'pass' | 'swallow' | 'stall' | 'refuse' = 'pass';
  #losesReplyTo: RequestTest | undefined;
  #maxRequestBytes = Infinity;
  #bytesPerSecond = Infinity;
  #busyUntilMs = 0;
  /** Resolves once a throttled link has carried all that it was given. */
  #carried: Promise<void> | undefined;

  constructor(port: number, targetPort: number) {
    this.port = port;
    this.targetPort = targetPort;
  }

  get openConnections(): number {
    return this.#links.size;
  }

  async listen(): Promise<void> {
    await once(this.#listener.listen(this.port, LOOPBACK), 'listening');
  }

  /** Ends the open connections. New ones are let through. */
  cut(): void {
    for (const link of this.#links) this.#drop(link);
  }

  /** Requests reach the server and its replies vanish, with the sockets open. */
  swallowReplies(): void {
    this.#mode = 'swallow';
  }

  /** Forwards each request that passes `test`, then cuts its connection in place of passing the reply on. */
  cutReplyTo(test: RequestTest): void {
    this.#losesReplyTo = test;
  }

  /** Cuts a connection that sends more than this between two replies. */
  limitRequests(maxBytes: number): void {
    this.#maxRequestBytes = maxBytes;
  }

  /** Requests share a link of this speed from now on. What has not crossed when its client hangs up is lost. */
  throttle(bytesPerSecond: number): void {
    this.#bytesPerSecond = bytesPerSecond;
    this.#carried ??= Promise.resolve();
  }

  /** Nothing moves either way, with the sockets open. What was held back moves on at `restore`. */
  stall(): void {
    this.#mode = 'stall';
    for (const link of this.#links) pause(link);
  }

  /** Ends the open connections and resets each new one. */
  refuse(): void {
    this.#mode = 'refuse';
    this.cut();
  }

  /** Ends every fault. */
  restore(): void {
    this.#mode = 'pass';
    this.#losesReplyTo = undefined;
    this.#maxRequestBytes = Infinity;
    this.#bytesPerSecond = Infinity;
    for (const { client, server } of this.#links) {
      client.resume();
      server.resume();
    }
  }

  async close(): Promise<void> {
    this.cut();
    if (this.#listener.listening) await once(this.#listener.close(), 'close');
  }

  #accept(client: Socket): void {
    client.on('error', () => {});
    if (this.#mode === 'refuse') {
      client.resetAndDestroy();
      return;
    }
    const server = connect({ port: this.targetPort, host: LOOPBACK, noDelay: true }).on('error', () => {});
    const link: Link = { client, server, losesReply: false, requestBytes: 0 };
    this.accepted++;
    this.#links.add(link);
    client.on('data', (chunk: Buffer) => {
      link.losesReply ||= this.#losesReplyTo?.(chunk) ?? false;
      link.requestBytes += chunk.length;
      if (link.requestBytes > this.#maxRequestBytes) this.#drop(link);
      else if (this.#carried) this.#carried = this.#carried.then(() => this.#trickle(link, chunk));
      else server.write(chunk);
    });
    server.on('data', (chunk: Buffer) => this.#reply(link, chunk));
    client.on('close', () => server.end());
    server.on('close', () => {
      client.end();
      this.#links.delete(link);
    });
    if (this.#mode === 'stall') pause(link);
  }

  async #trickle({ client, server }: Link, chunk: Buffer): Promise<void> {
    for (let start = 0; start < chunk.length && !client.destroyed; ) {
      const slice = chunk.subarray(start, start + Math.ceil((this.#bytesPerSecond * SLICE_MS) / 1000));
      // A timer that fires late is made up for, or the link would be slower on a busy machine.
      const nowMs = performance.now();
      this.#busyUntilMs =
        Math.max(this.#busyUntilMs, nowMs - 2 * SLICE_MS) + (1000 * slice.length) / this.#bytesPerSecond;
      if (this.#busyUntilMs > nowMs) await sleep(this.#busyUntilMs - nowMs);
      if (server.writable) server.write(slice);
      start += slice.length;
    }
  }

  #reply(link: Link, chunk: Buffer): void {
    link.requestBytes = 0;
    if (link.losesReply || this.#mode === 'swallow') this.swallowed++;
    else link.client.write(chunk);
    if (link.losesReply) this.#drop(link);
  }

  #drop(link: Link): void {
    link.client.destroy();
    link.server.destroy();
    this.#links.delete(link);
  }
}

function pause({ client, server }: Link): void {
  client.pause();
  server.pause();
}

export async function startProxy(targetPort: number): Promise<TcpProxy> {
  const proxy = new TcpProxy(await freePort(), targetPort);
  await proxy.listen();
  return proxy;
}
