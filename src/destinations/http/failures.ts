/** What an answer, or the lack of one, means for a request. */
import type { RequestOptions } from 'node:http';
import { unescape as percentDecode } from 'node:querystring';
import { wallMs } from '../../base/clock.js';
import { codeOf } from '../../base/errors.js';
import { printable } from '../../base/text.js';
import { BlockedError, RejectedError, type SendError, UnreachableError } from '../contract.js';
import { Secrets } from '../secrets.js';
import type { Answer } from './client.js';
import type { HttpOutcome } from './options.js';

/** The receiver has read this very body and will never take it. */
const BODY_REFUSED = new Set([400, 413, 422]);
const HEAD_TOO_LARGE = new Set([414, 431]);
/** 409 is the answer to a repeat whose first try is still being worked on. */
const TRY_LATER = new Set([408, 409, 421, 425, 429]);
/** The server lacks the method or our version of HTTP, or the network wants a login. Waiting mends none of them. */
const LASTING = new Set([501, 505, 511]);
/** One wrong header must not stop a queue for days. */
const RETRY_AFTER_MAX_MS = 3_600_000;
const CERTIFICATE_CODE = /CERT|UNABLE_TO_VERIFY/;
const EXPLANATION_CHARACTERS = 300;
/** A shorter piece of a URL or a header is no token, and hiding it would garble an explanation. */
const TOKEN_LENGTH_MIN = 6;

/** `headVaries` says whether the URL or the headers are made from the message. */
export function outcomeOf({ status, headers }: Answer, headVaries: boolean): HttpOutcome {
  if (status >= 200 && status < 300) return 'delivered';
  if (status >= 400 && headers['retry-after'] !== undefined && status !== 400 && status !== 422) return 'retry';
  if (BODY_REFUSED.has(status) || (headVaries && HEAD_TOO_LARGE.has(status))) return 'dead';
  return TRY_LATER.has(status) || (status >= 500 && !LASTING.has(status)) ? 'retry' : 'blocked';
}

/** `head` is what was sent, less the headers that we add. */
export function failureOf(
  outcome: HttpOutcome,
  answer: Answer,
  ids: readonly string[],
  head: RequestOptions,
): SendError {
  const { status } = answer;
  if (outcome === 'dead') {
    const explanation = explanationIn(answer, head);
    const reason = `The HTTP server answered ${status}${explanation ? `: ${explanation}` : '.'}`;
    return new RejectedError(ids.length === 1 ? ids : [], reason);
  }
  const answered = `The HTTP server answered ${status}${ids.length === 1 ? ` to message ${ids[0]}` : ''}.`;
  if (outcome === 'retry') return new UnreachableError(answered, { retryAfterMs: retryAfterMsIn(answer) });
  const remedy =
    status >= 300 && status < 400
      ? 'Redirects are not followed, except a 308 within one origin: check the credentials, and give the final URL.'
      : 'Check the URL and the credentials.';
  return new BlockedError(`${answered} ${remedy}`);
}

/** The start of the answer's text. A server may echo the request, any piece of whose URL or headers may be a token. */
function explanationIn({ headers, body }: Answer, { path, auth, headers: sent }: RequestOptions): string {
  if (body.length === 0 || headers['content-encoding'] !== undefined) return '';
  const secrets = new Secrets();
  secrets.learn({ password: auth?.slice(auth.indexOf(':') + 1) });
  for (const value of [path, auth, ...Object.values(sent ?? {})]) {
    for (const piece of [String(value ?? ''), ...String(value ?? '').split(/[\s/?&=:;,]/)]) {
      if (piece.length >= TOKEN_LENGTH_MIN) secrets.learn([{ token: piece }, { token: percentDecode(piece) }]);
    }
  }
  // Cut after hiding, or half a token could stay.
  const text = secrets.hide(Buffer.concat(body).toString());
  return printable(text.replace(/\s+/g, ' ').trim().slice(0, EXPLANATION_CHARACTERS).toWellFormed());
}

/** Only the error's code is quoted: its text may hold the URL. */
export function networkFailureOf(error: unknown): SendError {
  const code = /^[A-Z][A-Z\d_]{2,60}$/.exec(String(codeOf(error)))?.[0] ?? 'the connection was closed';
  if (code === 'ERR_INVALID_PROTOCOL') return new BlockedError("http: the agent is not for the URL's protocol.");
  return CERTIFICATE_CODE.test(code)
    ? new BlockedError(`TLS to the HTTP server failed: ${code}. Check the certificates and tls.ca.`, {
        nothingSent: true,
      })
    : new UnreachableError(`The HTTP server cannot be reached: ${code}.`, { nothingSent: isFromConnecting(error) });
}

/** A name with several addresses gives one error for all of them. */
function isFromConnecting(error: unknown): boolean {
  const { syscall, name } = (error ?? {}) as NodeJS.ErrnoException;
  return syscall === 'connect' || syscall === 'getaddrinfo' || name === 'AggregateError';
}

/** `Retry-After` holds seconds, or a date by the server's clock. */
function retryAfterMsIn({ headers: { 'retry-after': retryAfter = '', date = '' } }: Answer): number | undefined {
  const isSeconds = /^\d+(\.\d+)?$/.test(retryAfter);
  const delayMs = isSeconds ? Number(retryAfter) * 1000 : parseDate(retryAfter) - (parseDate(date) || wallMs());
  return delayMs > 0 ? Math.min(Math.ceil(delayMs), RETRY_AFTER_MAX_MS) : undefined;
}

/** Of HTTP's three forms, one ends in the year and leaves out its zone, which is GMT too. */
function parseDate(text: string): number {
  return Date.parse(/ \d{4}$/.test(text) ? `${text} GMT` : text);
}
