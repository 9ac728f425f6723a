/** Where the server is: the `connection` option, laid over the URL. */
import type { ConnectionOptions } from 'node:tls';
import { boolean, callable, checkOptions, either, integer, invalidOption, object, text } from '../../base/options.js';
import { parseUrl } from './url.js';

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

export interface Address extends Partial<Omit<ReturnType<typeof parseUrl>, 'settings'>> {
  readonly settings: PostgresConnection;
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

export function toAddress(url: string | undefined, given: PostgresConnection): Address {
  checkOptions('postgres: connection', given, RULES);
  const fromUrl = url === undefined ? undefined : parseUrl(url);
  const settings = { ...withoutBlanks(fromUrl?.settings ?? {}), ...withoutBlanks(given) };
  const urlSsl = fromUrl?.settings.ssl;
  if (urlSsl !== undefined && given.ssl !== undefined) {
    if (!urlSsl !== !given.ssl) throw invalidOption('postgres: url and connection.ssl disagree about TLS.');
    settings.ssl = given.ssl && { ...urlSsl, ...Object(given.ssl) };
  }
  return { ...fromUrl, settings };
}

function withoutBlanks(settings: object): PostgresConnection {
  return Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined && value !== ''));
}
