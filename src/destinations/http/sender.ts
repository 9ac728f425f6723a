/** Sends one destination's requests, and learns how large a request its receiver takes. */
import { addAbortListener } from 'node:events';
import { performance } from '../../base/clock.js';
import { kindOf, messageOf } from '../../base/errors.js';
import { isolated } from '../../base/user-code.js';
import { BlockedError, RejectedError, type SendContext, type SendError, UnreachableError } from '../contract.js';
import type { HttpClient } from './client.js';
import { networkFailureOf, refusalOf } from './failures.js';
import { Halves } from './halves.js';
import { toHeaders } from './head.js';
import type { HttpOptions } from './options.js';
import { idsOf, type Request, toRequests } from './requests.js';

/** The size limit halves at a 413 and grows by this at a success, so that it stays near the receiver's. */
const LIMIT_GROWTH = 1.1;
const UNANSWERED_MAX = 10_000;
/** The rest of a batch then goes back, since urgent messages and expiry wait for as long as it is held. */
const SEND_MAX_MS = 5000;
const SLOW = 'The HTTP server is slow. A higher concurrency may help.';
const NO_ANSWER = 'The HTTP server did not answer in time.';

export class Sender<T> {
  readonly #options: HttpOptions<T>;
  readonly #fixedHeaders: Readonly<Record<string, string>> | undefined;
  #limitBytes = Infinity;
  /** The first id of each recent request that got no answer. */
  readonly #unanswered = new Set<string>();
  readonly #halves = new Halves();

  constructor(options: HttpOptions<T>) {
    this.#options = options;
    if (typeof options.headers !== 'function') this.#fixedHeaders = toHeaders(options.headers ?? {});
  }

  /** After a failure no more requests start, but the open ones are awaited, so that none of them is sent again. */
  async sendAll(client: HttpClient, requests: readonly Request<T>[], context: SendContext): Promise<void> {
    const left = requests.toReversed();
    const open = new Set<Request<T>>();
    const failures: SendError[] = [];
    const endAtMs = performance.now() + SEND_MAX_MS;
    const sendInTurn = async (): Promise<void> => {
      while (left.length > 0 && failures.length === 0 && !context.signal.aborted && performance.now() < endAtMs) {
        const request = left.pop() as Request<T>;
        const parts = this.#partsOf(request);
        if (parts) {
          left.push(...parts.reverse());
          continue;
        }
        open.add(request);
        const error = await this.#send(client, request, context.signal);
        open.delete(request);
        if (error && !this.#stepAside(request, error, context)) failures.push(error);
        // The last is confirmed by resolving, which costs nothing for each message.
        if (!error && left.length + open.size + failures.length > 0) context.confirm(idsOf(request));
        // Starts the deadline anew, which would otherwise cut off a request for the slowness of those before it.
        context.unblocked();
      }
    };
    const onAbort = addAbortListener(context.signal, () => {
      for (const request of open) this.#stepAside(request, new UnreachableError(NO_ANSWER), context);
    });
    const start = (): Promise<unknown> => sendInTurn().catch((error) => failures.push(error));
    await Promise.all(Array.from({ length: this.#options.concurrency ?? 1 }, start));
    onAbort[Symbol.dispose]();
    // The longest wait that the receiver asked for comes first.
    if (failures.length > 0) throw failures.sort((one, other) => retryAfterMsOf(other) - retryAfterMsOf(one))[0];
    if (left.length > 0) throw new UnreachableError(SLOW, { retryAfterMs: 1 });
  }

  /** The requests to send in its place, if it must not go as it is. */
  #partsOf({ messages, body }: Request<T>): Request<T>[] | undefined {
    const separated = this.#halves.separate(messages);
    if (separated) return separated.flatMap((part) => toRequests(part, this.#options, 1));
    return body.length > this.#limitBytes && messages.length > 1 ? toRequests(messages, this.#options, 2) : undefined;
  }

  #stepAside(request: Request<T>, error: SendError, context: SendContext): boolean {
    const { retryLaterMs, url, batch } = this.#options;
    const retryAfterMs = retryAfterMsOf(error);
    // With one URL, a Retry-After or a server that cannot be reached is the same for the other messages.
    const holdsAll = (retryAfterMs > 0 || error.nothingSent) && typeof url === 'string';
    if (retryLaterMs === undefined || error instanceof RejectedError || holdsAll) return false;
    if (batch && !error.nothingSent) this.#halves.remember(request.messages);
    void context.retryLater(idsOf(request), { delayMs: Math.max(retryLaterMs, retryAfterMs), error });
    return true;
  }

  async #send(client: HttpClient, request: Request<T>, signal: AbortSignal): Promise<SendError | undefined> {
    const { target, messages, body, contentType, idempotencyKey } = request;
    const [{ id }] = messages;
    const { method = 'POST', url } = this.#options;
    const given = this.#fixedHeaders ?? (await this.#headersFor(request));
    if (given instanceof BlockedError) return given;
    const defaults = { 'content-type': contentType, 'idempotency-key': idempotencyKey, 'user-agent': 'spillway' };
    const headers = { ...defaults, ...given, 'content-length': body.length };
    try {
      const answer = await client.exchange({ ...target, method, headers }, body, this.#unanswered.delete(id), signal);
      if (answer.status >= 200 && answer.status < 300) {
        this.#limitBytes *= LIMIT_GROWTH;
        return undefined;
      }
      if (answer.status === 413) this.#limitBytes = body.length / 2;
      return refusalOf(answer, idsOf(request), typeof url === 'function' || !this.#fixedHeaders);
    } catch (error) {
      if (this.#unanswered.size >= UNANSWERED_MAX) this.#unanswered.clear();
      this.#unanswered.add(id);
      return networkFailureOf(error);
    }
  }

  /** A failure makes no dead letter: its cause is as likely a token that could not be fetched. */
  async #headersFor({ messages: [message], body }: Request<T>): Promise<Record<string, string> | BlockedError> {
    const { headers } = this.#options;
    let given: unknown;
    try {
      given = await isolated(() => (typeof headers === 'function' ? headers(message, body) : headers));
    } catch (error) {
      // Only the kind of error: its text may quote the secret that was being read.
      return new BlockedError(`http: the headers function threw ${kindOf(error)} for message ${message.id}.`);
    }
    try {
      return toHeaders(given);
    } catch (error) {
      return new BlockedError(`${messageOf(error)} The message is ${message.id}.`);
    }
  }
}

function retryAfterMsOf(error: SendError): number {
  return (error instanceof UnreachableError && error.retryAfterMs) || 0;
}
