/** The owner's socket. It listens from the start, so that clients can tell a long recovery from a frozen owner. */
import { createServer, type Server as Listener, type Socket } from 'node:net';
import { performance } from '../base/clock.js';
import { type Precedence, precedes } from '../ownership/precedence.js';
import type { Endpoint } from '../platform/endpoint.js';
import type { Call, EngineEvent } from './calls.js';
import {
  type CallFrame,
  type ClientFrame,
  type EngineFrame,
  type EventFrame,
  hasField,
  type Subscription,
} from './frames.js';
import { HELLO_ID, type Hello, incompatibleOwner, PROTOCOL_VERSION } from './handshake.js';
import { FrameReader, sendFrame } from './wire.js';

export interface CallHandler {
  submit(call: Call, lazy: boolean): void;
  cancel(call: Call): void;
  /** Asks for a look at the lanes. */
  look(): void;
  /** Asks for them to be stored. */
  wake(): void;
  /** Asks for a turn soon, which others can share. */
  stir(): void;
  disconnected(): void;
  /** A client of higher precedence has an engine ready. */
  resign(): void;
}

/** A thread that has not yet named its process is sent `coveredIn`: all the processes in which the event is covered. */
export type SentEvent = EventFrame & { coveredIn?: string[] };

interface Client {
  readonly socket: Socket;
  readonly calls: Map<number, Call>;
  /** Set if it speaks our protocol. */
  hello?: Hello;
  subscription?: Subscription;
}

/** A frozen client misses events past this, rather than fill the owner's memory. */
const UNSENT_MAX_BYTES = 32 * 2 ** 20;
const STARTUP_EVENTS_MAX = 100;
/** How long after a takeover the old owner's clients may take to find the new one. */
const RETURN_MS = 2000;

export class Server {
  readonly #folder: string;
  readonly #precedence: Precedence;
  readonly #listener: Listener = createServer();
  readonly #clients = new Set<Client>();
  /** Such as what recovery found: for the first client, and for those that return after a takeover. */
  readonly #startupEvents: EngineEvent[] = [];
  #returnByMs = Infinity;
  #hasHadClient = false;
  #serving: { storeId: string; handler: CallHandler } | undefined;

  constructor(folder: string, precedence: Precedence) {
    this.#folder = folder;
    this.#precedence = precedence;
  }

  get hasUnsent(): boolean {
    for (const { socket } of this.#clients) if (socket.writableLength > 0) return true;
    return false;
  }

  async listen(endpoint: Endpoint): Promise<void> {
    await endpoint.listen(this.#listener, (socket) => this.#accept(socket));
    // A client that could not be accepted tries again.
    this.#listener.on('error', () => {});
  }

  /** Welcomes those that wait, and all who come later. */
  serve(storeId: string, handler: CallHandler): void {
    this.#serving = { storeId, handler };
    this.#returnByMs = performance.now() + RETURN_MS;
    for (const client of this.#clients) this.#welcome(client);
  }

  /** Also to clients that still wait for their welcome, as all do during the first turn after a takeover. */
  broadcast(event: EngineEvent): void {
    if (this.#startupEvents.length < STARTUP_EVENTS_MAX && this.#isOwedStartupEvents(true))
      this.#startupEvents.push(event);
    this.#sendEvent(
      event,
      [...this.#clients].filter(({ hello }) => hello),
    );
  }

  close(): void {
    this.#listener.close();
    for (const { socket } of this.#clients) socket.destroy();
  }

  /** Of a process in which no thread listens, only the first thread is to warn. */
  #sendEvent(event: EngineEvent, clients: readonly Client[]): void {
    const covered = new Set<string>();
    for (const { subscription } of this.#clients)
      if (subscription?.listens.includes(event.event)) covered.add(subscription.process);
    for (const { socket, subscription } of clients) {
      if (socket.writableLength >= UNSENT_MAX_BYTES) continue;
      const frame: SentEvent = { ...event, isCovered: !!subscription && covered.has(subscription.process) };
      if (subscription) covered.add(subscription.process);
      else frame.coveredIn = [...covered];
      send(socket, frame);
    }
  }

  #isOwedStartupEvents(isReturning: boolean): boolean {
    return !this.#hasHadClient || (isReturning && performance.now() < this.#returnByMs);
  }

  #accept(socket: Socket): void {
    const client: Client = { socket, calls: new Map() };
    const frames = new FrameReader<ClientFrame>((frame) => this.#receive(client, frame));
    this.#clients.add(client);
    socket.on('error', () => socket.destroy());
    socket.on('data', (chunk: Buffer) => {
      if (!frames.read(chunk)) socket.destroy();
      // If its thread blocks with the rest unsent, it cannot wake the engine either.
      else if (frames.isInsideFrame) this.#serving?.handler.stir();
    });
    socket.on('close', () => this.#drop(client));
  }

  #drop(client: Client): void {
    client.socket.destroy();
    this.#clients.delete(client);
    for (const id of client.calls.keys()) this.#cancel(client, id);
    this.#serving?.handler.disconnected();
  }

  #receive(client: Client, frame: ClientFrame): void {
    const handler = this.#serving?.handler;
    if (frame === 'ping') send(client.socket, 'pong');
    else if (frame === 'pushed') handler?.look();
    else if (frame === 'wake') handler?.wake();
    else if (frame === 'resign') client.hello && precedes(client.hello, this.#precedence) && handler?.resign();
    else if (hasField(frame, 'cancel')) this.#cancel(client, frame.cancel);
    else if (hasField(frame, 'listens')) client.subscription = frame;
    else if (!hasField(frame, 'request') || !hasField(frame, 'name')) return;
    else if (frame.name === 'hello') this.#greet(client, frame.request);
    else if (handler && client.hello) this.#submit(client, frame, handler);
    // It has not been welcomed, as when it took us for the engine before. It will connect again, and wait.
    else client.socket.destroy();
  }

  #greet(client: Client, hello: Hello): void {
    if (hello.protocol !== PROTOCOL_VERSION) {
      const error = incompatibleOwner(this.#folder, hello.protocol > PROTOCOL_VERSION ? 'an earlier' : 'a later');
      send(client.socket, { id: HELLO_ID, error });
      return;
    }
    // Its last connection may not be known to have ended, and a reply to a call on that would be lost unnoticed.
    for (const other of this.#clients) if (hello.client && other.hello?.client === hello.client) this.#drop(other);
    if (this.#isOwedStartupEvents(hello.isReturning))
      for (const event of this.#startupEvents) this.#sendEvent(event, [client]);
    this.#hasHadClient = true;
    client.hello = hello;
    this.#welcome(client);
  }

  #welcome({ socket, hello }: Client): void {
    if (hello && this.#serving)
      send(socket, { id: HELLO_ID, reply: { ...this.#precedence, storeId: this.#serving.storeId } });
  }

  #submit({ socket, calls }: Client, { id, name, request, lazy }: CallFrame, handler: CallHandler): void {
    const end = (answer: EngineFrame): void => {
      calls.delete(id);
      send(socket, answer);
    };
    const call: Call = {
      name,
      request,
      tell: (tap) => send(socket, { id, tap }),
      reply: (reply) => end({ id, reply }),
      fail: (error) => end({ id, error }),
    };
    calls.set(id, call);
    handler.submit(call, lazy);
  }

  #cancel({ calls }: Client, id: number): void {
    const call = calls.get(id);
    if (call) this.#serving?.handler.cancel(call);
    calls.delete(id);
  }
}

function send(socket: Socket, frame: EngineFrame): void {
  if (socket.destroyed) return;
  const { id, reply } = frame as { id: number; reply?: { records?: Uint8Array[] } | null };
  if (reply?.records) sendFrame(socket, { id, reply: { ...reply, records: null } }, reply.records);
  else sendFrame(socket, frame);
}
