/** Where a request goes and the headers that it carries. No error here quotes either: both often hold a token. */
import type { RequestOptions } from 'node:http';
import { format, urlToHttpOptions } from 'node:url';
import type { Message } from '../../base/message.js';
import { invalidOption } from '../../base/options.js';
import { callSync } from '../../base/user-code.js';
import type { HttpOptions } from './options.js';

export type Target = Pick<RequestOptions, 'protocol' | 'hostname' | 'port' | 'path' | 'auth'>;

const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;
/** These say where a request ends, so a wrong one would let a body pass for another request. */
const FRAMING = new Set(['content-length', 'transfer-encoding', 'connection', 'upgrade', 'expect', 'trailer']);
const NOT_PRINTABLE_ASCII = /[^ -~]+/g;

/** Neighbouring messages for one URL get the same object. A fixed URL is checked at once. */
export function toTargetOf<T>(url: HttpOptions<T>['url']): (message: Message<T>) => Target {
  if (typeof url === 'string') {
    const target = toTarget(url);
    return () => target;
  }
  let last: { href: string; target: Target } | undefined;
  return (message) => {
    const href = String(callSync('url', url, message));
    if (last?.href !== href) last = { href, target: toTarget(href) };
    return last.target;
  };
}

function toTarget(url: string): Target {
  try {
    const { protocol, hostname, port, path, auth } = urlToHttpOptions(new URL(url));
    if (protocol === 'http:' || protocol === 'https:') return { protocol, hostname, port, path, auth };
  } catch {
    // The parser's error holds the whole URL.
  }
  throw invalidOption(
    'http: url must be an http:// or https:// URL. Escape a user name and password with encodeURIComponent.',
  );
}

/** Where a redirect leads, if that is within the origin: the headers and the credentials are for no other. */
export function redirected(target: Target, location: string | undefined): Target | undefined {
  const { protocol, hostname, port, path } = target;
  const base = format({ protocol, hostname, port }) + path;
  if (location === undefined || !URL.canParse(location, base)) return undefined;
  const { origin, pathname, search } = new URL(location, base);
  return origin === new URL(base).origin ? { ...target, path: pathname + search } : undefined;
}

/** With names in lower case, so that they replace the default ones. */
export function toHeaders(given: unknown): Record<string, string> {
  // A Headers or a Map would pass for empty, and the request would go without its credentials.
  if (Object.prototype.toString.call(given) !== '[object Object]') {
    throw invalidOption('http: headers must be a plain object.');
  }
  const headers: Record<string, string> = {};
  for (const [givenName, value] of Object.entries(given as object)) {
    if (value === undefined) continue;
    if (!HEADER_NAME.test(givenName)) throw invalidOption("http: a header's name has a character that HTTP forbids.");
    const name = givenName.toLowerCase();
    if (FRAMING.has(name)) throw invalidOption(`http: the header ${name} cannot be set.`);
    if (!['string', 'number', 'boolean'].includes(typeof value)) {
      throw invalidOption("http: a header's value must be a string, a number or a boolean.");
    }
    // A token read from a file often ends in a newline.
    headers[name] = String(value).trim().toWellFormed().replace(NOT_PRINTABLE_ASCII, encodeURIComponent);
  }
  return headers;
}
