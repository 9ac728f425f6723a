/** Requests over kept-alive sockets. Not `fetch`, which is several times slower and quotes URLs in its errors. */
import { addAbortListener } from 'node:events';
import { Agent, type ClientRequest, type IncomingMessage, type RequestOptions, request } from 'node:http';
import { Agent as TlsAgent } from 'node:https';
import type { ConnectionOptions } from 'node:tls';
import { clearTimeout, setTimeout } from '../../base/clock.js';
import { codeOf } from '../../base/errors.js';

export type Answer = Readonly<{ status: number; retryAfter: string | undefined }>;

/** Below the five seconds after which many servers hang up on an idle socket. */
const IDLE_MS = 4000;
/** An answer's body is read only so that the socket can be used again, which is not worth more than this. */
const ANSWER_BODY_MAX_MS = 250;
/** A smaller body is written in one go, before any refusal can come back. */
const LARGE_BODY_BYTES = 16 * 1024;
const EARLY_ANSWER_MS = 500;

export class HttpClient {
  readonly #agent: Agent;
  readonly #tlsAgent: TlsAgent;

  constructor(tls: ConnectionOptions, lifetime: AbortSignal) {
    const pooling = { keepAlive: true, timeout: IDLE_MS };
    this.#agent = new Agent(pooling);
    this.#tlsAgent = new TlsAgent({ ...tls, ...pooling });
    addAbortListener(lifetime, () => {
      this.#agent.destroy();
      this.#tlsAgent.destroy();
    });
  }

  /**
   * A server that refuses a body for its size often hangs up while it is being written, and its answer is lost in the
   * write's error. `awaitsEarlyAnswer` holds a large body back for a moment, so that such an answer can be read.
   */
  async exchange(
    options: RequestOptions,
    body: Buffer,
    awaitsEarlyAnswer: boolean,
    signal: AbortSignal,
  ): Promise<Answer> {
    const agent = options.protocol === 'https:' ? this.#tlsAgent : this.#agent;
    for (let isFirst = true; ; isFirst = false) {
      signal.throwIfAborted();
      const outgoing = request({ ...options, agent });
      const onAbort = addAbortListener(signal, () => outgoing.destroy());
      try {
        return await answerTo(outgoing, body, awaitsEarlyAnswer && body.length > LARGE_BODY_BYTES);
      } catch (error) {
        // A server may close an idle socket just as it is used again. That is no outage.
        if (!(isFirst && outgoing.reusedSocket && codeOf(error) === 'ECONNRESET')) throw error;
      } finally {
        onAbort[Symbol.dispose]();
      }
    }
  }
}

function answerTo(outgoing: ClientRequest, body: Buffer, holdsBodyBack: boolean): Promise<Answer> {
  return new Promise((resolve, reject) => {
    let answer: Answer | undefined;
    let failure: unknown;
    let timer: NodeJS.Timeout | undefined;
    const writeBody = (): void => void (outgoing.writableEnded || outgoing.end(body));
    const endSoon = (): void => {
      timer = setTimeout(() => outgoing.destroy(), ANSWER_BODY_MAX_MS);
    };
    outgoing.on('response', (response: IncomingMessage) => {
      answer = { status: response.statusCode as number, retryAfter: response.headers['retry-after'] };
      clearTimeout(timer);
      response.resume();
      if (answer.status >= 300 || outgoing.writableFinished) return endSoon();
      // A receiver may say yes before it reads. The body must still go, however long that takes.
      outgoing.once('finish', endSoon);
      writeBody();
    });
    outgoing.on('error', (error) => {
      failure ??= error;
    });
    outgoing.on('close', () => {
      clearTimeout(timer);
      if (answer) resolve(answer);
      else reject(failure);
    });
    if (!holdsBodyBack) return writeBody();
    outgoing.flushHeaders();
    timer = setTimeout(writeBody, EARLY_ANSWER_MS);
  });
}
