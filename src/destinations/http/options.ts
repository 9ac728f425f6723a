import type { ConnectionOptions } from 'node:tls';
import type { Message } from '../../base/message.js';
import { callable, either, integer, object, oneOf, required, rule, TIMER_MAX_MS } from '../../base/options.js';

/** A header whose value is `undefined` is left out. */
export type HttpHeaders = Readonly<Record<string, string | number | boolean | undefined>>;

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
  /** A message whose request fails steps aside for this long, and the others go on. By default they wait behind it. */
  retryLaterMs?: number;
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
  retryLaterMs: integer(1, TIMER_MAX_MS),
  tls: object,
};
