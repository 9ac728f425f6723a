/** The owner's socket. It listens from the start, so that clients can tell a long recovery from a frozen owner. */
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, renameSync, rmSync } from 'node:fs';
import { createServer, type Server as Listener, type Socket } from 'node:net';
import { pathThrough, readIdentity, SOCKET_NAME } from '../folder/folder.js';
import { handOver } from '../platform/file-owner.js';
import type { Call, EngineEvent } from './calls.js';
import type { ClientFrame, EngineFrame, Subscription } from './frames.js';
import { FrameReader, sendFrame } from './wire.js';

export interface CallHandler {
  submit(call: Call, lazy: boolean): void;
  cancel(call: Call): void;
  wake(): void;
  disconnected(): void;
}

/** A frozen client misses events past this, rather than fill the owner's memory. */
const UNSENT_MAX_BYTES = 32 * 2 ** 20;
const UNHEARD_MAX = 100;
/** How long after a takeover the old owner's clients may take to find the new one. */
const RETURN_MS = 2000;
const DRAFT_PATTERN = /^[0-9a-f]{16}\.sock$/;

export class Server {
  readonly #folder: string;
  readonly #handler: CallHandler;
  readonly #listener: Listener = createServer((socket) => this.#accept(socket));
  readonly #sockets = new Map<Socket, Subscription | undefined>();
  /** Events from before the first client, such as what recovery found. */
  readonly #unheard: EngineEvent[] = [];
  /** The first events, for clients that return after them. */
  readonly #early: EngineEvent[] = [];
  readonly #returnByMs = performance.now() + RETURN_MS;

  constructor(folder: string, handler: CallHandler) {
    this.#folder = folder;
    this.#handler = handler;
  }

  /** Only with the folder's lock. `folderFd` must stay open until `close`. */
  async listen(folderFd: number): Promise<void> {
    for (const name of readdirSync(pathThrough(folderFd, ''))) {
      if (DRAFT_PATTERN.test(name)) rmSync(pathThrough(folderFd, name), { force: true }); // Its engine was killed.
    }
    // Node unlinks the bound path on close, when the descriptor in it may already mean another store's folder.
    const draft = pathThrough(folderFd, `${randomBytes(8).toString('hex')}.sock`);
    await once(this.#listener.listen({ path: draft, exclusive: true }), 'listening');
    // A client that could not be accepted tries again.
    this.#listener.on('error', () => {});
    handOver(draft);
    renameSync(draft, pathThrough(folderFd, SOCKET_NAME));
  }

  /** Also to clients that still wait for their handshake, as all do during the first turn after a takeover. */
  broadcast(event: EngineEvent): void {
    if (this.#sockets.size === 0 && this.#unheard.length < UNHEARD_MAX) this.#unheard.push(event);
    if (performance.now() < this.#returnByMs && this.#early.length < UNHEARD_MAX) this.#early.push(event);
    const covered = new Set<string | undefined>();
    for (const subscription of this.#sockets.values())
      if (subscription?.listens.includes(event.event)) covered.add(subscription.process);
    for (const [socket, subscription] of this.#sockets) {
      if (socket.writableLength >= UNSENT_MAX_BYTES) continue;
      send(socket, { ...event, isCovered: covered.has(subscription?.process) });
      if (subscription) covered.add(subscription.process);
    }
  }

  close(): void {
    this.#listener.close();
    for (const socket of this.#sockets.keys()) socket.destroy();
  }

  #accept(socket: Socket): void {
    const calls = new Map<number, Call>();
    const cancel = (id: number): void => {
      const call = calls.get(id);
      if (call) this.#handler.cancel(call);
      calls.delete(id);
    };
    this.#sockets.set(socket, undefined);
    const unheard = this.#unheard.splice(0);
    const missed = performance.now() < this.#returnByMs ? this.#early.filter((event) => !unheard.includes(event)) : [];
    for (const event of unheard) send(socket, event);
    socket.on('error', () => socket.destroy());
    socket.on('close', () => {
      this.#sockets.delete(socket);
      for (const id of calls.keys()) cancel(id);
      this.#handler.disconnected();
    });
    socket.on('data', (chunk: Buffer) => frames.read(chunk) || socket.destroy());
    const frames = new FrameReader<ClientFrame>((frame) => {
      if (frame === 'ping') send(socket, 'pong');
      else if (frame === 'wake') this.#handler.wake();
      else if ('cancel' in frame) cancel(frame.cancel);
      else if ('listens' in frame) this.#sockets.set(socket, frame);
      else if (frame.name === 'hello') {
        if (frame.request.isReturning) for (const event of missed.splice(0)) send(socket, event);
        const reply = (): void => send(socket, { id: frame.id, reply: { storeId: readIdentity(this.#folder) } });
        const fail: Call['fail'] = (error) => send(socket, { id: frame.id, error });
        this.#handler.submit({ name: 'configure', request: {}, reply, fail }, false);
      } else {
        const { id, name, request, lazy } = frame;
        const end = (answer: EngineFrame): void => {
          calls.delete(id);
          send(socket, answer);
        };
        const call: Call = { name, request, reply: (reply) => end({ id, reply }), fail: (error) => end({ id, error }) };
        calls.set(id, call);
        this.#handler.submit(call, lazy);
      }
    });
  }
}

function send(socket: Socket, frame: EngineFrame): void {
  if (socket.destroyed) return;
  const { id, reply } = frame as { id: number; reply?: { records?: Uint8Array[] } | null };
  if (reply?.records) sendFrame(socket, { id, reply: { ...reply, records: null } }, reply.records);
  else sendFrame(socket, frame);
}
