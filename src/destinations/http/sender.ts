/** Sends one destination's requests, and learns how large a request its receiver takes. */
import { addAbortListener } from 'node:events';
import { promisify } from 'node:util';
import { gzip } from 'node:zlib';
import { performance } from '../../base/clock.js';
import { kindOf, messageOf } from '../../base/errors.js';
import type { Message } from '../../base/message.js';
import { callSync, isolated } from '../../base/user-code.js';
import {
  BlockedError,
  RejectedError,
  retryAfterMsOf,
  type SendContext,
  type SendError,
  UnreachableError,
} from '../contract.js';
import { idsOf } from '../prepare.js';
import type { Answer, HttpClient } from './client.js';
import { failureOf, networkFailureOf, outcomeOf } from './failures.js';
import { redirected, toHeaders } from './head.js';
import { type HttpOptions, type HttpOutcome, OUTCOMES } from './options.js';
import { type Request, type RequestPlan, toRequests } from './requests.js';

/** The size limit halves at a failure that may lie in the request, and grows by this at a success. */
const LIMIT_GROWTH = 1.1;
const CUT_OFF_MAX = 10_000;
const REDIRECTS_MAX = 5;
/** The rest of a batch then goes back, since urgent messages and expiry wait for as long as it is held. */
const SEND_MAX_MS = 5000;
const SLOW = 'The HTTP server is slow. A higher concurrency may help.';
const NO_ANSWER = 'The HTTP server did not answer in time.';

const compress = promisify(gzip);

export class Sender<T> {
  readonly #options: HttpOptions<T> & RequestPlan<T>;
  readonly #fixedHeaders: Readonly<Record<string, string>> | undefined;
  #limitBytes = Infinity;
  /** The first id of each recent request on which the server hung up. */
  readonly #cutOff = new Set<string>();

  constructor(options: HttpOptions<T> & RequestPlan<T>) {
    this.#options = options;
    if (typeof options.headers !== 'function') this.#fixedHeaders = toHeaders(options.headers ?? {});
  }

  /** After a failure no more requests start, but the open ones are awaited, so that none of them is sent again. */
  async sendAll(client: HttpClient, requests: readonly Request<T>[], context: SendContext): Promise<void> {
    const left = requests.toReversed();
    /** Each with its status, once that has come. */
    const open = new Map<Request<T>, number | undefined>();
    const failures: SendError[] = [];
    const endAtMs = performance.now() + SEND_MAX_MS;
    const failed = (request: Request<T>, error: SendError): void => {
      const { retryLaterMs, url } = this.#options;
      // A Retry-After, or a server that cannot be reached, is the same for every message to that URL.
      const isForUrl = retryAfterMsOf(error) !== undefined || error.nothingSent;
      const othersWait = typeof url === 'string' ? !retryLaterMs || isForUrl : retryLaterMs === false;
      if (othersWait || error instanceof RejectedError) failures.push(error);
      else if (isForUrl || request.messages.length === 1) {
        void context.retryLater(idsOf(request.messages), { delayMs: retryLaterMs || undefined, error });
      } else {
        // Its size or one of its messages may be the cause, and the others must not pay for that with their attempts.
        this.#limitBytes = request.body.length / 2;
        left.push(request);
      }
    };
    const sendInTurn = async (): Promise<void> => {
      while (left.length > 0 && failures.length === 0 && !context.signal.aborted && performance.now() < endAtMs) {
        const request = left.pop() as Request<T>;
        if (request.body.length > this.#limitBytes && request.messages.length > 1) {
          left.push(...toRequests(request.messages, this.#options, 2).reverse());
          continue;
        }
        open.set(request, undefined);
        const error = await this.#send(client, request, context, (status) => open.set(request, status));
        open.delete(request);
        if (error) failed(request, error);
        // The last is confirmed by resolving, which costs nothing for each message.
        if (!error && left.length + open.size + failures.length > 0) context.confirm(idsOf(request.messages));
        // Starts the deadline anew, which would otherwise cut off a request for the slowness of those before it.
        context.unblocked();
      }
    };
    const onAbort = addAbortListener(context.signal, () => {
      for (const [request, status] of open) {
        // The receiver has said yes, and only the rest of the exchange is late.
        const isTaken = status && this.#outcomeOf({ status, headers: {}, body: [] }) === 'delivered';
        if (isTaken) context.confirm(idsOf(request.messages));
        else failed(request, new UnreachableError(NO_ANSWER));
      }
    });
    const start = (): Promise<unknown> => sendInTurn().catch((error) => failures.push(error));
    await Promise.all(Array.from({ length: this.#options.concurrency ?? 1 }, start));
    onAbort[Symbol.dispose]();
    // The longest wait that the receiver asked for comes first.
    if (failures.length > 0)
      throw failures.sort((one, other) => (retryAfterMsOf(other) ?? 0) - (retryAfterMsOf(one) ?? 0))[0];
    if (left.length > 0) throw new UnreachableError(SLOW, { retryAfterMs: 1 });
  }

  async #send(
    client: HttpClient,
    request: Request<T>,
    { signal, unblocked }: SendContext,
    onAnswered: (status: number) => void,
  ): Promise<SendError | undefined> {
    const { messages, contentType, idempotencyKey } = request;
    const [{ id }] = messages;
    const { method = 'POST', gzip } = this.#options;
    const body = gzip ? await compress(request.body) : request.body;
    const given = this.#fixedHeaders ?? (await this.#headersFor(messages[0], body));
    if (given instanceof BlockedError) return given;
    const defaults = { 'content-type': contentType, 'idempotency-key': idempotencyKey, 'user-agent': 'spillway' };
    const headers = {
      ...defaults,
      ...given,
      ...(gzip && { 'content-encoding': 'gzip' }),
      'content-length': body.length,
    };
    // The wait is ours, so the deadline starts anew after it.
    const exchange = { body, signal, onAnswered, afterHoldingBack: this.#cutOff.delete(id) ? unblocked : undefined };
    for (let target = request.target, redirectCount = 0; ; redirectCount++) {
      let answer: Answer;
      try {
        answer = await client.exchange({ ...target, method, headers }, exchange);
      } catch (error) {
        const failure = networkFailureOf(error);
        if (this.#cutOff.size >= CUT_OFF_MAX) this.#cutOff.clear();
        if (!signal.aborted && !failure.nothingSent) this.#cutOff.add(id);
        return failure;
      }
      const outcome = this.#outcomeOf(answer);
      if (outcome instanceof BlockedError) return outcome;
      if (outcome === 'delivered') {
        this.#limitBytes *= LIMIT_GROWTH;
        return undefined;
      }
      if (answer.status === 413) this.#limitBytes = request.body.length / 2;
      // A 307 also keeps the method and the body, but frameworks use it for a login page, whose 200 would pass for delivery.
      const mayFollow = outcome === 'blocked' && answer.status === 308;
      const next = mayFollow && redirectCount < REDIRECTS_MAX && redirected(target, answer.headers.location);
      if (!next) return failureOf(outcome, answer, idsOf(request.messages), { ...request.target, headers: given });
      target = next;
    }
  }

  /** A `classify` that fails blocks, since any guess could lose a message. */
  #outcomeOf(answer: Answer): HttpOutcome | BlockedError {
    const { classify, url } = this.#options;
    try {
      const chosen = classify && callSync('classify', classify, answer.status);
      if (chosen === undefined) return outcomeOf(answer, typeof url === 'function' || !this.#fixedHeaders);
      if (OUTCOMES.includes(chosen)) return chosen;
      return new BlockedError(`http: classify must return ${OUTCOMES.join(', ')} or undefined.`);
    } catch (error) {
      return new BlockedError(`http: classify failed for ${answer.status}: ${messageOf(error)}`);
    }
  }

  /** A failure makes no dead letter: its cause is as likely a token that could not be fetched. */
  async #headersFor(message: Message<T>, body: Buffer): Promise<Record<string, string> | BlockedError> {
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
