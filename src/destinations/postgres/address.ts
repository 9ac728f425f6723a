/**
 * Where the server is. The URL is read here, because `pg` lets it override the `ssl` option and ignores a parameter
 * that it does not know, and either can turn a wish for TLS into a plain connection.
 */
import { readFile } from 'node:fs/promises';
import { unescape as percentDecode } from 'node:querystring';
import type { ConnectionOptions } from 'node:tls';
import { kindOf } from '../../base/errors.js';
import { boolean, callable, checkOptions, either, integer, invalidOption, object, text } from '../../base/options.js';
import { BlockedError } from '../contract.js';

/** As `pg` names them. What is missing comes from the `PG…` environment variables. */
export interface PostgresConnection {
  /** A name, an address or the folder of a Unix socket. */
  host?: string;
  port?: number;
  user?: string;
  password?: string;
  database?: string;
  ssl?: boolean | ConnectionOptions;
  application_name?: string;
  options?: string;
}

export const CONNECTION_RULE = either(object, callable);

const RULES = {
  host: text,
  port: integer(1, 65_535),
  user: text,
  password: text,
  database: text,
  ssl: either(boolean, object),
  application_name: text,
  options: text,
};
const TLS_FILES = { sslrootcert: 'ca', sslcert: 'cert', sslkey: 'key' };
const TLS_MODES = ['disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full', 'no-verify'];
const PLAIN_PARAMETERS = ['host', 'user', 'password', 'application_name', 'options'];
const PARAMETERS = ['sslmode', ...Object.keys(TLS_FILES), ...PLAIN_PARAMETERS];

export function toAddress(url: string | undefined, given: PostgresConnection): PostgresConnection {
  checkOptions('postgres: connection', given, RULES);
  const fromUrl = url === undefined ? {} : parseUrl(url);
  const address = { ...fromUrl, ...withoutBlanks(given) };
  if (fromUrl.ssl === undefined || given.ssl === undefined) return address;
  if (!fromUrl.ssl !== !given.ssl) throw invalidOption('postgres: url and connection.ssl disagree about TLS.');
  return { ...address, ssl: given.ssl && { ...Object(fromUrl.ssl), ...Object(given.ssl) } };
}

/** Adds the files that the URL names. They are read for each connection, so that renewed ones are found. */
export async function withTlsFiles(address: PostgresConnection, url: string | undefined): Promise<PostgresConnection> {
  if (url === undefined || !address.ssl) return address;
  const files: Record<string, Buffer> = {};
  for (const [name, option] of Object.entries(TLS_FILES)) {
    const path = new URL(url).searchParams.get(name);
    if (path === null || path === 'system') continue;
    files[option] = await readFile(path).catch((error) => {
      const problem = `postgres: the file that ${name} names cannot be read (${kindOf(error)}).`;
      throw new BlockedError(problem, { nothingSent: true });
    });
  }
  return { ...address, ssl: { ...files, ...Object(address.ssl) } };
}

function parseUrl(url: string): PostgresConnection {
  if (!/^postgres(ql)?:\/\/[^#]*$/.test(url) || !URL.canParse(url) || new URL(url).pathname.includes('@')) {
    throw invalidOption('postgres: url must be like postgres://user:password@host:5432/database, percent-encoded.');
  }
  const { hostname, port, username, password, pathname, searchParams } = new URL(url);
  const names = [...searchParams.keys()];
  if (names.some((name, index) => !PARAMETERS.includes(name) || names.indexOf(name) !== index)) {
    throw invalidOption(`postgres: url may have only these parameters, once each: ${PARAMETERS.join(', ')}.`);
  }
  return withoutBlanks({
    host: percentDecode(hostname.replace(/^\[|\]$/g, '')),
    port: port === '' ? undefined : Number(port),
    user: percentDecode(username),
    password: percentDecode(password),
    database: percentDecode(pathname.slice(1)),
    ssl: tlsOf(searchParams),
    ...Object.fromEntries([...searchParams].filter(([name]) => PLAIN_PARAMETERS.includes(name))),
  });
}

function tlsOf(parameters: URLSearchParams): PostgresConnection['ssl'] {
  const mode = parameters.get('sslmode');
  const hasFiles = Object.keys(TLS_FILES).some((name) => parameters.has(name));
  if (mode === null && !hasFiles) return undefined;
  if (mode !== null && !TLS_MODES.includes(mode)) {
    throw invalidOption(`postgres: sslmode must be one of ${TLS_MODES.join(', ')}.`);
  }
  if (mode === 'disable') {
    if (hasFiles) throw invalidOption('postgres: url has both sslmode=disable and a certificate.');
    return false;
  }
  if (mode === 'no-verify') return { rejectUnauthorized: false };
  // A public CA vouches for anyone, so the name may go unchecked only with a private one.
  const hasOwnCa = (parameters.get('sslrootcert') ?? 'system') !== 'system';
  return mode === 'verify-ca' && hasOwnCa ? { checkServerIdentity: () => undefined } : {};
}

function withoutBlanks(settings: PostgresConnection): PostgresConnection {
  return Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined && value !== ''));
}
