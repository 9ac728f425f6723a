/** The owner's socket. It listens from the start, so that clients can tell a long recovery from a frozen owner. */
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, openSync, renameSync } from 'node:fs';
import { createServer, type Server as Listener, type Socket } from 'node:net';
import type { ClientFrame, EngineEvent, EngineFrame } from '../protocol/calls.js';
import { pathThrough, SOCKET_NAME } from '../protocol/folder.js';
import { receiveFrames, sendFrame } from '../protocol/wire.js';
import type { Call } from './engine.js';

export interface Switchboard {
  submit(call: Call, lazy: boolean): void;
  cancel(call: Call): void;
  wake(): void;
  disconnected(): void;
}

/** A frozen client misses events past this, rather than fill the owner's memory. */
const UNSENT_MAX_BYTES = 32 * 2 ** 20;
const UNHEARD_MAX = 100;

export class Server {
  readonly #switchboard: Switchboard;
  readonly #listener: Listener = createServer((socket) => this.#accept(socket));
  readonly #sockets = new Set<Socket>();
  readonly #greeted = new Set<Socket>();
  /** Events from before the first client, such as what recovery found. */
  readonly #unheard: EngineEvent[] = [];
  #folderFd: number | undefined;

  constructor(switchboard: Switchboard) {
    this.#switchboard = switchboard;
  }

  async listen(folder: string): Promise<void> {
    this.#folderFd = openSync(folder, 'r');
    // Node unlinks the bound path on close, when the descriptor in it may already mean another store's folder.
    const draft = pathThrough(this.#folderFd, `${randomBytes(8).toString('hex')}.sock`);
    await once(this.#listener.listen({ path: draft, exclusive: true }), 'listening');
    renameSync(draft, pathThrough(this.#folderFd, SOCKET_NAME));
  }

  broadcast(event: EngineEvent): void {
    if (this.#greeted.size === 0 && this.#unheard.length < UNHEARD_MAX) this.#unheard.push(event);
    for (const socket of this.#greeted) if (socket.writableLength < UNSENT_MAX_BYTES) send(socket, event);
  }

  close(): void {
    this.#listener.close();
    for (const socket of this.#sockets) socket.destroy();
    if (this.#folderFd !== undefined) closeSync(this.#folderFd);
  }

  #accept(socket: Socket): void {
    const calls = new Map<number, Call>();
    const cancel = (id: number): void => {
      const call = calls.get(id);
      if (call) this.#switchboard.cancel(call);
      calls.delete(id);
    };
    this.#sockets.add(socket);
    socket.on('error', () => socket.destroy());
    socket.on('close', () => {
      this.#sockets.delete(socket);
      this.#greeted.delete(socket);
      for (const id of calls.keys()) cancel(id);
      this.#switchboard.disconnected();
    });
    receiveFrames<ClientFrame>(socket, (frame) => {
      if (frame === 'ping') send(socket, 'pong');
      else if (frame === 'wake') this.#switchboard.wake();
      else if ('cancel' in frame) cancel(frame.cancel);
      else {
        const { id, name, request, lazy } = frame;
        const end = (answer: EngineFrame): void => {
          calls.delete(id);
          send(socket, answer);
          if (name === 'hello') this.#greet(socket);
        };
        const call: Call = { name, request, reply: (reply) => end({ id, reply }), fail: (error) => end({ id, error }) };
        calls.set(id, call);
        this.#switchboard.submit(call, lazy);
      }
    });
  }

  #greet(socket: Socket): void {
    this.#greeted.add(socket);
    for (const event of this.#unheard.splice(0)) send(socket, event);
  }
}

function send(socket: Socket, frame: EngineFrame): void {
  if (!socket.destroyed) sendFrame(socket, frame);
}
