/** Turning messages into what goes on the wire, for every destination. */
import { messageOf } from '../base/errors.js';
import type { Message } from '../base/message.js';
import { callSync } from '../base/user-code.js';
import { RejectedError } from './contract.js';

/** The message's bytes, or what the user's `encode` makes of it. */
export function bodyOf<T>(
  message: Message<T>,
  encode: ((message: Message<T>) => string | Uint8Array) | undefined,
): Buffer {
  if (!encode) return message.bytes;
  const encoded = callSync('encode', encode, message);
  if (typeof encoded !== 'string' && !(encoded instanceof Uint8Array)) {
    throw new TypeError('encode must return a string or a Uint8Array.');
  }
  // A copy, since an encoder may reuse its buffer for the next message.
  return Buffer.from(encoded);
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
