/** One socket to one engine, from the handshake on. Everything that talks to an owner does it through this. */
import type { Socket } from 'node:net';
import type { PlainError } from '../base/errors.js';
import { ownPrecedence } from '../ownership/precedence.js';
import type { Endpoint } from '../platform/endpoint.js';
import { type AnswerFrame, type ClientFrame, type EngineFrame, type EventFrame, hasField } from './frames.js';
import { HELLO_ID, type Hello, PROTOCOL_VERSION, type Welcome } from './handshake.js';
import { FrameReader, sendFrame } from './wire.js';

/** Every connection of a thread reads into this, since each read is used up before the next. */
const inbox = Buffer.allocUnsafeSlow(2 ** 18);

export interface ConnectionListener {
  /** Any frame has come. */
  onActivity(): void;
  onWelcome(welcome: Welcome): void;
  /** The engine is of a release that cannot work with this one. */
  onRefusal(error: PlainError): void;
  onAnswer(frame: AnswerFrame, records: Buffer): void;
  onEvent(frame: EventFrame): void;
  /** Also if there was nobody to connect to. */
  onClose(): void;
}

/** It does not keep the process alive. */
export class Connection {
  readonly #listener: ConnectionListener;
  readonly #socket: Socket;

  constructor(endpoint: Endpoint, caller: Pick<Hello, 'isReturning' | 'client'>, listener: ConnectionListener) {
    this.#listener = listener;
    const frames = new FrameReader<EngineFrame>((frame, records) => this.#receive(frame, records));
    const callback = (sizeBytes: number): boolean => {
      if (!frames.read(inbox, sizeBytes)) this.close();
      return true;
    };
    this.#socket = endpoint.connect({ buffer: inbox, callback }).unref();
    this.#socket.on('error', () => {}).on('close', () => listener.onClose());
    this.send({
      id: HELLO_ID,
      name: 'hello',
      request: { ...ownPrecedence(), protocol: PROTOCOL_VERSION, ...caller },
    });
  }

  /** Nothing waits to be written, so the next frame goes out at once, even if the event loop then stands still. */
  get isIdle(): boolean {
    return this.#socket.writableLength === 0;
  }

  send(frame: ClientFrame): void {
    if (this.#socket.writable) sendFrame(this.#socket, frame);
  }

  /** For a frame that would only pile up behind those that the engine has not read. */
  sendIfIdle(frame: 'pushed' | 'wake' | 'ping'): void {
    if (this.isIdle) this.send(frame);
  }

  close(): void {
    this.#socket.destroy();
  }

  #receive(frame: EngineFrame, records: Buffer): void {
    if (this.#socket.destroyed) return;
    const listener = this.#listener;
    listener.onActivity();
    if (hasField(frame, 'event')) listener.onEvent(frame);
    else if (!hasField(frame, 'id') || !('reply' in frame || 'error' in frame || 'tap' in frame)) return;
    else if (frame.id !== HELLO_ID) listener.onAnswer(frame, records);
    else if ('reply' in frame) listener.onWelcome(frame.reply as Welcome);
    else if ('error' in frame) listener.onRefusal(frame.error);
  }
}
