/** Turning messages into what goes on the wire, for every destination. */
import { messageOf } from '../base/errors.js';
import type { Message } from '../base/message.js';
import { callSync } from '../base/user-code.js';
import type { Body } from './byte-writer.js';
import { RejectedError } from './contract.js';

type Encode<T> = ((message: Message<T>) => string | Uint8Array) | undefined;

/** The message, or what the user's `encode` makes of it. */
export function toBody<T>(message: Message<T>, encode: Encode<T>): Body {
  if (!encode) return message;
  const encoded = callSync('encode', encode, message);
  if (typeof encoded !== 'string' && !(encoded instanceof Uint8Array)) {
    throw new TypeError('encode must return a string or a Uint8Array.');
  }
  // A copy, since an encoder may reuse its buffer for the next message.
  return { bytes: Buffer.from(encoded) };
}

export function bodyOf<T>(message: Message<T>, encode: Encode<T>): Buffer {
  return toBody(message, encode).bytes;
}

/** Calls `prepare` for every message before anything is sent, and rejects all those that it throws for. */
export function prepareEach<T>(messages: readonly Message<T>[], prepare: (message: Message<T>) => void): void {
  const reasons = new Map<string, string>();
  for (const message of messages) {
    try {
      prepare(message);
    } catch (error) {
      reasons.set(message.id, messageOf(error));
    }
  }
  if (reasons.size > 0) throw new RejectedError([...reasons.keys()], reasons, { nothingSent: true });
}
