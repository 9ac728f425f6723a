/** Turning messages into what goes on the wire, for every destination. */
import { messageOf } from '../base/errors.js';
import type { Message } from '../base/message.js';
import { callSync } from '../base/user-code.js';
import type { Body } from './byte-writer.js';
import { RejectedError } from './contract.js';
import { toOwnBytes } from './utf8.js';

type Encode<T> = ((message: Message<T>) => string | Uint8Array) | undefined;

/** The message, or what the user's `encode` makes of it. */
export function toBody<T>(message: Message<T>, encode: Encode<T>): Body {
  if (!encode) return message;
  const encoded = callSync('encode', encode, message);
  if (typeof encoded !== 'string' && !(encoded instanceof Uint8Array)) {
    throw new TypeError('encode must return a string or a Uint8Array.');
  }
  return { bytes: toOwnBytes(encoded) };
}

export function bodyOf<T>(message: Message<T>, encode: Encode<T>): Buffer {
  return toBody(message, encode).bytes;
}

/** Calls `prepare` for every message before anything is sent, and rejects all those that it throws for. */
export function prepareEach<T, Made>(
  messages: readonly Message<T>[],
  prepare: (message: Message<T>, index: number) => Made,
): Made[] {
  const made: Made[] = [];
  const reasons = new Map<string, string>();
  for (let index = 0; index < messages.length; index++) {
    try {
      const one = prepare(messages[index], index);
      if (one !== undefined) made.push(one);
    } catch (error) {
      reasons.set(messages[index].id, messageOf(error));
    }
  }
  if (reasons.size > 0) throw new RejectedError([...reasons.keys()], reasons, { nothingSent: true });
  return made;
}

export function idsOf(messages: readonly Readonly<{ id: string }>[]): string[] {
  return messages.map(({ id }) => id);
}

/** A destination's `prepare`, which calls `make` ahead of time, and `take`, which calls it only if that has not happened. */
export function preparing<T, Made>(make: (messages: readonly Message<T>[]) => Made) {
  const ready = new WeakMap<readonly Message<T>[], Made>();
  return {
    prepare: (messages: readonly Message<T>[]): void => void ready.set(messages, make(messages)),
    take(messages: readonly Message<T>[]): Made {
      const made = ready.get(messages);
      // A weak entry outlives a minor collection, and each batch would then wait for a full one.
      ready.delete(messages);
      return made ?? make(messages);
    },
  };
}
