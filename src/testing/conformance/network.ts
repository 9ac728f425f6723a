import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { clearTimeout, setTimeout } from '../../base/clock.js';

export const LOOPBACK = '127.0.0.1';
const REFUSE_MS = 500;
const REQUEST_GAP_MS = 5;

/** A TCP proxy that knows no protocol. A reply is whatever the server says between two writes of a client. */
export class Network {
  hasCutRequest = false;
  readonly #listener = createServer({ noDelay: true }, (client) => this.#link(client));
  readonly #sockets = new Set<Socket>();
  readonly #target: Readonly<{ host: string; port: number }>;
  #isDown = false;
  #maxRequestBytes: number | undefined;
  #loss: { repliesLeft: number; before(): void } | undefined;

  constructor(host: string, port: number) {
    this.#target = { host, port };
  }

  /** Returns the port. */
  async listen(): Promise<number> {
    await once(this.#listener.listen(0, LOOPBACK), 'listening');
    return (this.#listener.address() as AddressInfo).port;
  }

  goDown(): void {
    this.#isDown = true;
    this.#cut();
  }

  /** In place of the reply with this number from now, it calls `before` and cuts every connection. */
  loseReply(number: number, before: () => void = () => {}): void {
    this.#loss = { repliesLeft: number, before };
  }

  /** For new connections: one that sends more than this between two replies is cut. */
  limitRequests(maxBytes: number): void {
    this.#maxRequestBytes = maxBytes;
  }

  /** Ends every fault. Returns whether a reply was still to be lost. */
  repair(): boolean {
    const wasPending = this.#loss !== undefined;
    this.#isDown = false;
    this.#loss = undefined;
    return wasPending;
  }

  close(): void {
    this.#listener.close();
    this.#cut();
  }

  #cut(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  #link(client: Socket): void {
    if (this.#isDown) {
      // Not at once: Node 20's `fetch` never settles if its first connection ends before it has written.
      const refuse = (): void => void client.destroy();
      client.on('error', refuse).once('data', refuse).setTimeout(REFUSE_MS, refuse);
      return;
    }
    const server = connect({ ...this.#target, noDelay: true });
    for (const [socket, other] of [
      [client, server],
      [server, client],
    ]) {
      this.#sockets.add(socket.on('error', () => {}));
      socket.on('close', () => {
        this.#sockets.delete(socket);
        other.end();
      });
    }
    if (this.#maxRequestBytes) this.#limit(client, server, this.#maxRequestBytes);
    let isAsked = false;
    client.on('data', (chunk) => {
      isAsked = true;
      server.write(chunk);
    });
    server.on('data', (chunk) => {
      const loss = this.#loss;
      if (isAsked && loss && --loss.repliesLeft === 0) {
        this.#loss = undefined;
        loss.before();
        this.#cut();
      } else client.write(chunk);
      isAsked = false;
    });
  }

  #limit(client: Socket, server: Socket, maxBytes: number): void {
    let requestBytes = 0;
    let gap: NodeJS.Timeout | undefined;
    client.on('data', ({ length }) => {
      // Replies wait for a gap, so that a pipeline counts as one request however fast the server is.
      server.pause();
      clearTimeout(gap);
      gap = setTimeout(() => server.resume(), REQUEST_GAP_MS);
      requestBytes += length;
      if (requestBytes <= maxBytes) return;
      this.hasCutRequest = true;
      client.destroy();
      server.destroy();
    });
    server.on('data', () => {
      requestBytes = 0;
    });
  }
}
