/** Keeps credentials out of the text that a destination reports, which reaches stats, events, logs and dead letters. */
import { unescape as percentDecode } from 'node:querystring';
import { messageOf } from '../base/errors.js';
import { isSecretName } from '../base/options.js';
import { BlockedError, RejectedError, type SendContext, SendError, UnreachableError } from './contract.js';

const HIDDEN = '***';
const URL_CREDENTIALS = /(?<=:\/\/)(?:[^\s/@:]{0,256}:\S{0,2048}|[^\s/@]{1,256})(?=@)/g;
const LABELLED =
  /(?<=(?:password|passwd|secret|token|api[_-]?key)(?:=|": ?)|\bBearer )(?:"[^"]*"|'[^']*'|[^\s&,;"']+)/gi;
/** Deep enough for a Cluster's `redisOptions.tls.passphrase`. */
const DEPTH_MAX = 4;
/** Each new connection may bring a new token. */
const REMEMBERED_MAX = 256;
/** A shorter secret is hidden only as a whole word, or it would be cut out of ordinary ones. */
const DISTINCT_LENGTH_MIN = 6;

/** Hides what looks like a credential, whoever's it is: the user and password of a URL, `token=…` and the like. */
export function hideCredentials(text: string): string {
  return text.replace(URL_CREDENTIALS, HIDDEN).replace(LABELLED, HIDDEN);
}

/** The credentials that one destination was given, in each spelling in which a server or a client may quote them. */
export class Secrets {
  readonly #spellings = new Set<string>();

  /** Finds them in a URL or in a client's options. */
  learn(settings: unknown, name = '', depth = 0): void {
    if (typeof settings === 'object' && settings && !(settings instanceof Uint8Array)) {
      if (depth === DEPTH_MAX) return;
      for (const [key, value] of Object.entries(settings)) this.learn(value, key, depth + 1);
    } else if (isSecretName(name)) {
      if (settings && typeof settings !== 'boolean') this.#add(String(settings));
    } else if (typeof settings === 'string' && URL.canParse(settings)) {
      const { password, searchParams } = new URL(settings);
      this.#add(percentDecode(password));
      this.learn(Object.fromEntries(searchParams), name, depth);
    }
  }

  hide(text: string): string {
    const longestFirst = [...this.#spellings].sort((left, right) => right.length - left.length);
    return hideCredentials(longestFirst.reduce((hidden, secret) => hidden.replaceAll(toPattern(secret), HIDDEN), text));
  }

  /** A context that hides them in whatever text it is given. */
  guard(context: SendContext): SendContext {
    return {
      ...context,
      blocked: (reason) => context.blocked(this.hide(reason)),
      retryLater: (ids, options) => {
        const given = options?.error;
        if (given === undefined) return context.retryLater(ids, options);
        const error = given instanceof SendError ? this.hideIn(given) : this.hide(messageOf(given));
        return context.retryLater(ids, { ...options, error });
      },
    };
  }

  /** A copy with no `cause` and no other property of a client's error, since those hold whole commands and URLs. */
  hideIn(error: unknown): SendError {
    const text = this.hide(messageOf(error));
    if (!(error instanceof SendError)) return new UnreachableError(text);
    const options = { delivered: error.delivered, nothingSent: error.nothingSent };
    if (error instanceof BlockedError) return new BlockedError(text, options);
    if (!(error instanceof RejectedError)) {
      return new UnreachableError(text, { ...options, retryAfterMs: (error as UnreachableError).retryAfterMs });
    }
    const reasons = error.reasons && new Map([...error.reasons].map(([id, reason]) => [id, this.hide(reason)]));
    return new RejectedError(error.ids, reasons ?? text, options);
  }

  #add(given: string): void {
    // A password read from a file often ends in a newline, which a server does not echo.
    const secret = given.trim().toWellFormed();
    if (secret === '') return;
    const quoted = JSON.stringify(secret).slice(1, -1);
    for (const spelling of [secret, quoted, encodeURIComponent(secret), Buffer.from(secret).toString('base64')]) {
      this.#spellings.delete(spelling);
      this.#spellings.add(spelling);
    }
    for (const oldest of this.#spellings) if (this.#spellings.size > REMEMBERED_MAX) this.#spellings.delete(oldest);
  }
}

function toPattern(secret: string): string | RegExp {
  return secret.length < DISTINCT_LENGTH_MIN && /^\w+$/.test(secret) ? new RegExp(`\\b${secret}\\b`, 'g') : secret;
}
