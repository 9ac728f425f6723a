/** Requests over kept-alive sockets. Not `fetch`, which is several times slower and quotes URLs in its errors. */
import { addAbortListener } from 'node:events';
import http, { type ClientRequest, type IncomingHttpHeaders, type RequestOptions } from 'node:http';
import https from 'node:https';
import { clearTimeout, setTimeout } from '../../base/clock.js';
import { codeOf } from '../../base/errors.js';
import type { HttpOptions } from './options.js';

/** `body` is only its start, and empty for a 2xx. */
export type Answer = Readonly<{ status: number; headers: IncomingHttpHeaders; body: Buffer[] }>;

export interface Exchange {
  readonly body: Buffer;
  readonly signal: AbortSignal;
  /**
   * A server that refuses a body for its size often hangs up while it is being written, and its answer is lost in the
   * write's error. If this is given, a large body is held back for a moment so that such an answer can be read, and this
   * is called when the wait ends.
   */
  readonly afterHoldingBack: (() => void) | undefined;
  /** The answer stands from now on, although the exchange may take longer to end. */
  onAnswered(status: number): void;
}

/** Below the five seconds after which many servers hang up on an idle socket. */
const IDLE_MS = 4000;
/** The rest of an answer is read for an explanation and to use the socket again, which is not worth more than this. */
const ANSWER_BODY_MAX_MS = 250;
const ANSWER_BODY_MAX_BYTES = 64 * 1024;
/** A smaller body is written in one go, before any refusal can come back. */
const LARGE_BODY_BYTES = 16 * 1024;
const HOLD_BACK_MS = 500;
/**
 * A request whose answer cannot be read is sent again without end, and by default Node reads no long or folded header.
 * The strict parser guards those who pass messages on; we only read a status.
 */
const TOLERANT = { maxHeaderSize: 2 ** 20, insecureHTTPParser: true };

export class HttpClient {
  readonly #plain: RequestOptions;
  readonly #secure: RequestOptions;

  constructor({ tls, agent }: Pick<HttpOptions, 'tls' | 'agent'>, lifetime: AbortSignal) {
    this.#plain = { ...TOLERANT, agent: agent ?? newAgent(http, {}, lifetime) };
    this.#secure = agent ? { ...tls, ...this.#plain } : { ...TOLERANT, agent: newAgent(https, tls, lifetime) };
  }

  async exchange(head: RequestOptions, exchange: Exchange): Promise<Answer> {
    const { signal } = exchange;
    for (let isFirst = true; ; isFirst = false) {
      signal.throwIfAborted();
      const outgoing =
        head.protocol === 'https:'
          ? https.request({ ...this.#secure, ...head })
          : http.request({ ...this.#plain, ...head });
      const onAbort = addAbortListener(signal, () => outgoing.destroy());
      try {
        return await answerTo(outgoing, exchange);
      } catch (error) {
        // A server may close an idle socket just as it is used again. That is no outage.
        if (!(isFirst && outgoing.reusedSocket && codeOf(error) === 'ECONNRESET')) throw error;
      } finally {
        onAbort[Symbol.dispose]();
      }
    }
  }
}

/** It takes the proxy from Node's own agent, which has one if `NODE_USE_ENV_PROXY` or the like says so. */
function newAgent(module: typeof http | typeof https, tls: object | undefined, lifetime: AbortSignal): http.Agent {
  const { proxyEnv } = (module.globalAgent as { options?: { proxyEnv?: object } }).options ?? {};
  const options = { ...tls, proxyEnv, keepAlive: true, timeout: IDLE_MS };
  const agent = new module.Agent(options as http.AgentOptions);
  addAbortListener(lifetime, () => agent.destroy());
  return agent;
}

function answerTo(outgoing: ClientRequest, { body, afterHoldingBack, onAnswered }: Exchange): Promise<Answer> {
  return new Promise((resolve, reject) => {
    let answer: Answer | undefined;
    let timer: NodeJS.Timeout | undefined;
    const writeBody = (): void => void (outgoing.writableEnded || outgoing.end(body));
    outgoing.on('response', (response) => {
      const status = response.statusCode as number;
      answer = { status, headers: response.headers, body: [] };
      clearTimeout(timer);
      let roomBytes = status >= 300 ? ANSWER_BODY_MAX_BYTES : 0;
      response.on('data', (chunk: Buffer) => {
        if (roomBytes > 0) answer?.body.push(chunk);
        roomBytes -= chunk.length;
      });
      // RFC 9110 asks for another connection after a 421.
      if (status === 421) return void outgoing.destroy();
      const endSoon = (): void => {
        onAnswered(status);
        timer = setTimeout(() => outgoing.destroy(), ANSWER_BODY_MAX_MS);
      };
      if (status >= 300 || outgoing.writableFinished) return endSoon();
      // A receiver may say yes before it reads, so the body must still go, unless it ends its answer and stops reading.
      outgoing.once('finish', endSoon);
      response.once('end', () => {
        if (outgoing.writableFinished) return;
        onAnswered(status);
        const { socket } = outgoing;
        const giveUp = (): void => void socket?.destroy();
        socket?.setTimeout(IDLE_MS, giveUp);
        outgoing.once('finish', () => socket?.off('timeout', giveUp));
      });
      writeBody();
    });
    const end = (error?: Error): void => {
      clearTimeout(timer);
      if (answer) resolve(answer);
      else reject(error);
    };
    outgoing.on('error', end).on('close', end);
    if (!afterHoldingBack || body.length <= LARGE_BODY_BYTES) return writeBody();
    outgoing.flushHeaders();
    timer = setTimeout(() => {
      afterHoldingBack();
      writeBody();
    }, HOLD_BACK_MS);
  });
}
