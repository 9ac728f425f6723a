import type { Destination, Message, SendContext } from 'spillway';

let made = 0;

/** A message as the forwarder would hand it to a destination, for tests that call `send` themselves. */
export function message<T>(data: T, fields: Partial<Message<T>> & { delayMs?: number } = {}): Message<T> {
  const now = Date.now();
  return {
    id: `message-${++made}`,
    bytes: Buffer.from(JSON.stringify(data)),
    data,
    codec: 'json',
    name: undefined,
    headers: undefined,
    priority: 0,
    enqueuedAt: now,
    dueAt: now + (fields.delayMs ?? 0),
    expiresAt: undefined,
    ...fields,
  };
}

export const numbered = (from: number, to: number): Message<number>[] =>
  Array.from({ length: to - from }, (_, index) => message(from + index));
export const idsOf = (messages: readonly Message[]): string[] => messages.map(({ id }) => id);

export function send(to: Destination, messages: readonly Message[], context: Partial<SendContext> = {}): Promise<void> {
  const { signal } = new AbortController();
  const ignored = { blocked() {}, unblocked() {}, confirm() {}, async retryLater() {} };
  return to.send(messages, {
    signal,
    batch: { epoch: '00', number: 1 },
    inDoubt: false,
    more: false,
    ...ignored,
    ...context,
  });
}

/** What `promise` rejects with. */
export async function failureOf(promise: Promise<unknown>): Promise<unknown> {
  try {
    await promise;
  } catch (error) {
    return error;
  }
  throw new Error('It was expected to fail.');
}
