/**
 * A destination of your own: each message becomes one HTTP POST, in order.
 *
 *   store.queue('events').forward(webhook('https://example.com/hooks/events'));
 */
import { BlockedError, type Destination, type Message, RejectedError, UnreachableError } from 'spillway';

/** The receiver has read this very message and will never take it. */
const REFUSED = new Set([400, 413, 422]);
const TRY_LATER = new Set([408, 425, 429]);

export function webhook(url: string, headers: Readonly<Record<string, string>> = {}): Destination {
  async function post({ id, bytes }: Message, signal: AbortSignal): Promise<number> {
    const response = await fetch(url, {
      method: 'POST',
      // A message whose answer was lost is sent again, and the receiver knows it by this key.
      headers: { 'content-type': 'application/json', 'idempotency-key': id, ...headers },
      body: bytes,
      // Following a redirect would turn the POST into a GET, and its 200 would pass for a delivery.
      redirect: 'manual',
      signal,
    });
    await response.body?.cancel();
    return response.status;
  }

  return {
    // The forwarder's deadline covers a whole batch, so keep batches short.
    batchSize: 10,

    async send(messages, { signal }) {
      const delivered: string[] = [];
      for (const message of messages) {
        const status = await post(message, signal).catch((error: Error) => {
          // Not the error's text, which may quote the URL or a header, and with them a token.
          const { code = error.name } = (error.cause ?? {}) as NodeJS.ErrnoException;
          throw new UnreachableError(`The webhook cannot be reached: ${code}.`, { delivered });
        });
        const reason = `The webhook answered ${status}.`;
        if (REFUSED.has(status)) throw new RejectedError([message.id], reason, { delivered });
        if (status >= 500 || TRY_LATER.has(status)) throw new UnreachableError(reason, { delivered });
        if (status >= 300) throw new BlockedError(`${reason} Check its URL and credentials.`, { delivered });
        delivered.push(message.id);
      }
    },
  };
}
