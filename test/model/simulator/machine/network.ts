/** `node:net` for Unix sockets. A socket's file is an ordinary one, which holds the number of its listener. */
import { EventEmitter } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import type { Machine, Process } from './machine.js';

type OnRead = { buffer: Buffer; callback(sizeBytes: number, buffer: Buffer): boolean };
type Listener = { process: Process; server: EventEmitter; isOpen: boolean };

export class Network {
  /** What the kernel holds for one direction. The rest stays in the sender's own buffers, and dies with it. */
  bufferBytes = 200_000;
  latencyMaxMs = 0.2;
  readonly sockets = new Set<Socket>();
  readonly machine: Machine;
  readonly #listeners: Listener[] = [];

  constructor(machine: Machine) {
    this.machine = machine;
  }

  moduleFor(process: Process): object {
    process.onGone.push(() => {
      for (const socket of this.sockets) if (socket.process === process) socket.close();
    });
    return {
      connect: ({ path, onread }: { path: string; onread: OnRead }) => this.#connect(process, path, onread),
      createServer: () => this.#createServer(process),
      Socket: Socket.bind(undefined, this, process, undefined),
    };
  }

  #createServer(process: Process): EventEmitter {
    const listener = { process, server: new EventEmitter(), isOpen: true };
    return Object.assign(listener.server, {
      listen: ({ path }: { path: string }) => {
        this.machine.step(process, 'call');
        writeFileSync(path, String(this.#listeners.push(listener) - 1));
        process.post(this.machine.nowMs, () => listener.server.emit('listening'));
      },
      close() {
        listener.isOpen = false;
      },
    });
  }

  #connect(process: Process, path: string, onRead: OnRead): Socket {
    this.machine.step(process, 'call');
    const listener = this.#listeners[Number(readFileSync(path, 'utf8'))];
    const socket = new Socket(this, process, onRead);
    if (!listener.isOpen || listener.process.isDead) return socket.destroy(new Error('connect ECONNREFUSED'));
    const accepted = new Socket(this, listener.process, undefined);
    [socket.peer, accepted.peer] = [accepted, socket];
    accepted.arrive(() => listener.server.emit('connection', accepted));
    return socket;
  }
}

export class Socket extends EventEmitter {
  readonly process: Process;
  peer: Socket | undefined;
  destroyed = false;
  writableLength = 0;
  /** Nothing reaches this end before then. */
  quietUntilMs = 0;
  readonly #network: Network;
  readonly #onRead: OnRead | undefined;
  /** Not copied, as Node does not: memory that is used again too soon arrives changed. */
  readonly #unsent: Uint8Array[] = [];
  #inFlightBytes = 0;
  #isCorked = false;

  constructor(network: Network, process: Process, onRead: OnRead | undefined) {
    super();
    this.#network = network;
    this.process = process;
    this.#onRead = onRead;
    network.sockets.add(this);
  }

  get writable(): boolean {
    return !this.destroyed;
  }

  unref(): this {
    return this;
  }

  cork(): void {
    this.#isCorked = true;
  }

  uncork(): void {
    this.#isCorked = false;
    this.#flush();
  }

  write(bytes: Uint8Array): boolean {
    this.#unsent.push(bytes);
    this.writableLength += bytes.length;
    if (!this.#isCorked && this.writableLength === bytes.length) this.#flush();
    return true;
  }

  /** What is on its way to this end is lost. */
  destroy(error?: Error): this {
    if (this.destroyed || this.process.isDead) return this;
    this.close();
    this.process.post(this.#network.machine.nowMs, () => {
      if (error) this.emit('error', error);
      this.emit('close');
    });
    return this;
  }

  /** The kernel's part. The peer reads what was sent, and then the end. */
  close(): void {
    const { peer } = this;
    this.destroyed = true;
    this.#network.sockets.delete(this);
    peer?.arrive(() => peer.destroy());
  }

  /** In order, and only while this end is open. */
  arrive(receive: () => void): void {
    const { machine, latencyMaxMs } = this.#network;
    this.quietUntilMs = Math.max(this.quietUntilMs, machine.nowMs + machine.random.scale(0.01, latencyMaxMs));
    this.process.post(this.quietUntilMs, () => this.destroyed || receive());
  }

  #flush(): void {
    const { machine, bufferBytes } = this.#network;
    machine.step(this.process, 'send');
    const { peer } = this;
    const sizeBytes = Math.min(this.writableLength, bufferBytes - this.#inFlightBytes);
    if (this.destroyed || !peer || sizeBytes === 0) return;
    const chunk = Buffer.concat(this.#unsent, sizeBytes);
    for (let leftBytes = sizeBytes; leftBytes > 0; ) {
      const first = this.#unsent.shift() as Uint8Array;
      if (first.length > leftBytes) this.#unsent.unshift(first.subarray(leftBytes));
      leftBytes -= first.length;
    }
    this.writableLength -= sizeBytes;
    this.#inFlightBytes += sizeBytes;
    peer.arrive(() => {
      this.#inFlightBytes -= sizeBytes;
      if (this.writableLength > 0) this.process.post(machine.nowMs, () => this.#flush());
      if (peer.#onRead) peer.#onRead.callback(chunk.copy(peer.#onRead.buffer), peer.#onRead.buffer);
      else peer.emit('data', chunk);
    });
  }
}
