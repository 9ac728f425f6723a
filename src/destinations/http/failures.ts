/** What an answer, or the lack of one, means for a request. Only a status or a code is quoted: text may echo a token. */

import { wallMs } from '../../base/clock.js';
import { codeOf } from '../../base/errors.js';
import { BlockedError, RejectedError, type SendError, UnreachableError } from '../contract.js';
import type { Answer } from './client.js';

/** The receiver has read this very body and will never take it. */
const BODY_REFUSED = new Set([400, 413, 422]);
const HEAD_TOO_LARGE = new Set([414, 431]);
/** 409 is the answer to a repeat whose first try is still being worked on. */
const TRY_LATER = new Set([408, 409, 425, 429]);
/** One wrong header must not stop a queue for days. */
const RETRY_AFTER_MAX_MS = 3_600_000;
const CERTIFICATE_CODE = /CERT|UNABLE_TO_VERIFY/;

/** `headVaries` says whether the URL or the headers are made from the message. */
export function refusalOf({ status, retryAfter }: Answer, ids: readonly string[], headVaries: boolean): SendError {
  const answered = `The HTTP server answered ${status}.`;
  if (BODY_REFUSED.has(status) || (headVaries && HEAD_TOO_LARGE.has(status))) {
    return new RejectedError(ids.length === 1 ? ids : [], answered);
  }
  if (status >= 500 || TRY_LATER.has(status)) {
    return new UnreachableError(answered, { retryAfterMs: toDelayMs(retryAfter) });
  }
  const isRedirect = status >= 300 && status < 400;
  const remedy = isRedirect ? 'Redirects are not followed: give the final URL.' : 'Check the URL and the credentials.';
  return new BlockedError(`${answered} ${remedy}`);
}

export function networkFailureOf(error: unknown): SendError {
  const code = /^[A-Z][A-Z\d_]{2,60}$/.exec(String(codeOf(error)))?.[0] ?? 'the connection was closed';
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

/** `Retry-After` holds seconds or a date. */
function toDelayMs(retryAfter = ''): number | undefined {
  const delayMs = /^\d+(\.\d+)?$/.test(retryAfter) ? Number(retryAfter) * 1000 : Date.parse(retryAfter) - wallMs();
  return delayMs > 0 ? Math.min(Math.ceil(delayMs), RETRY_AFTER_MAX_MS) : undefined;
}
