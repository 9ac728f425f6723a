import type { Message } from '../base/message.js';
import { callSync } from '../base/user-code.js';
import { type Destination, RejectedError, UnreachableError } from '../destinations/contract.js';
import { idsOf } from '../destinations/prepare.js';

/** Stands in for a broker. */
export interface RecordingDestination<T = unknown> extends Destination<T> {
  /** What was delivered, in order. */
  readonly messages: readonly Message<T>[];
  /** The `data` of each. */
  readonly values: T[];
  /** Every send throws `error` until `recover`. The default is an outage; a `BlockedError` blocks the forwarder. */
  fail(error?: Error): void;
  /** Until `recover`, the messages that match are refused for good, and become dead letters. */
  reject(matches: (message: Message<T>) => boolean, reason?: string): void;
  recover(): void;
}

export function recordingDestination<T = unknown>(): RecordingDestination<T> {
  const messages: Message<T>[] = [];
  let failure: Error | undefined;
  let rejection: { matches: (message: Message<T>) => boolean; reason: string | undefined } | undefined;
  return {
    messages,
    get values() {
      return messages.map(({ data }) => data);
    },
    async send(batch) {
      if (failure) throw failure;
      const ids = idsOf(batch.filter((message) => rejection && callSync('matches', rejection.matches, message)));
      if (ids.length > 0) throw new RejectedError(ids, rejection?.reason);
      for (const message of batch) messages.push(plainCopy(message));
    },
    fail(error = new UnreachableError('The recording destination was told to fail.')) {
      failure = error;
    },
    reject(matches, reason) {
      rejection = { matches, reason };
    },
    recover() {
      failure = undefined;
      rejection = undefined;
    },
  };
}

/** Test libraries compare own properties, and a forwarded message has none: any two would look equal. */
function plainCopy<T>(message: Message<T>): Message<T> {
  const { id, bytes, codec, name, headers, priority, enqueuedAt, dueAt, expiresAt } = message;
  return {
    ...{ id, bytes: Buffer.from(bytes), codec, name, headers, priority, enqueuedAt, dueAt, expiresAt },
    get data() {
      return message.data;
    },
  };
}
