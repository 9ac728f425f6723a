import type { Agent } from 'node:http';
import type { ConnectionOptions } from 'node:tls';
import type { Message } from '../../base/message.js';
import { boolean, callable, either, integer, object, oneOf, required, rule, TIMER_MAX_MS } from '../../base/options.js';

/** A header whose value is `undefined` is left out. */
export type HttpHeaders = Readonly<Record<string, string | number | boolean | undefined>>;

export const OUTCOMES = ['delivered', 'retry', 'dead', 'blocked'] as const;
/** What an answer means: taken, to be sent again, never to be taken, or kept until someone mends the setup. */
export type HttpOutcome = (typeof OUTCOMES)[number];

export interface HttpOptions<T = unknown> {
  /** An `http:` or `https:` URL. A user and password in it become Basic authentication. */
  url: string | ((message: Message<T>) => string | URL);
  /** A function is called for each request, with its first message and its body. If it throws, everything is kept. */
  headers?: HttpHeaders | ((message: Message<T>, body: Buffer) => HttpHeaders | Promise<HttpHeaders>);
  /** Default: `'POST'`. */
  method?: 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  /** The body, or with `batch` one item of it. Default: the message's bytes, or with `batch` its value as JSON. */
  encode?(message: Message<T>): string | Uint8Array;
  /** Send many messages in one request: one on each line, or as a JSON array. */
  batch?: 'ndjson' | 'array';
  /** How many requests may be open at once. Above the default of 1, messages may arrive out of order. */
  concurrency?: number;
  /**
   * A message whose request fails steps aside for this long, and the others go on. With `false` they wait behind it,
   * which is the default for one URL. With a `url` function, the default is a second that doubles with each attempt.
   */
  retryLaterMs?: number | false;
  /** What a status means, where that is not the default. */
  classify?(status: number): HttpOutcome | undefined;
  /** Compress each body. A `headers` function gets it as it is sent. */
  gzip?: boolean;
  /** Makes the connections, for example through a proxy. It is left open when the forwarder closes. */
  agent?: Agent;
  /** For `https:`, such as `ca`, `cert` and `key`. */
  tls?: ConnectionOptions;
}

const url = rule('an http:// or https:// URL', (value) => typeof value === 'string');

export const RULES = {
  url: required(either(url, callable)),
  headers: either(object, callable),
  method: oneOf('POST', 'PUT', 'PATCH', 'DELETE'),
  encode: callable,
  batch: oneOf('ndjson', 'array'),
  concurrency: integer(1, 1000),
  retryLaterMs: either(
    integer(1, TIMER_MAX_MS),
    rule('false', (value) => value === false),
  ),
  classify: callable,
  gzip: boolean,
  agent: rule('an http.Agent', (value) => callable.accepts((value as { addRequest?: unknown })?.addRequest)),
  tls: object,
};
