/**
 * A connection URL. It is read here, because `pg` lets it override the `ssl` option and ignores a parameter that it
 * does not know, and either can turn a wish for TLS into a plain connection.
 */
import { unescape as percentDecode } from 'node:querystring';
import type { ConnectionOptions } from 'node:tls';
import { checkOptions, invalidOption, matching, oneOf, type Rule, rule } from '../../base/options.js';

const TLS_FILES = { sslrootcert: 'ca', sslcert: 'cert', sslkey: 'key' };
/** These tune another client's pool or sockets, or tag the URL for its provider. */
const IGNORED = `pgbouncer connection_limit pool_timeout socket_timeout statement_cache_size supa workaround
  uselibpqcompat keepalives keepalives_idle keepalives_interval keepalives_count`.split(/\s+/);
const TEXTS = ['host', 'user', 'password', 'dbname', 'application_name', 'options', 'schema'];

const anyText = rule('a string', () => true);
const digits = matching('a whole number', /^\d{1,5}$/);
const PARAMETERS: Readonly<Record<string, Rule>> = {
  ...Object.fromEntries([...TEXTS, ...Object.keys(TLS_FILES), ...IGNORED].map((name) => [name, anyText])),
  port: digits,
  connect_timeout: digits,
  sslmode: oneOf('disable', 'allow', 'prefer', 'require', 'verify-ca', 'verify-full', 'no-verify'),
  ssl: oneOf('true', '1', 'require', 'false', '0'),
  sslaccept: oneOf('strict'),
  sslnegotiation: oneOf('postgres', 'direct'),
  channel_binding: oneOf('disable', 'prefer', 'require'),
  // What holds anyway: there is no GSSAPI, and a server that cannot write blocks the forwarder.
  gssencmode: oneOf('disable', 'prefer'),
  target_session_attrs: oneOf('any', 'read-write', 'primary'),
};

type Parameters = Readonly<Record<string, string | undefined>>;

export function parseUrl(url: string) {
  // `URL` refuses a user with no host, which is how a Unix socket is given.
  const whole = url.replace(/^([^/]*\/\/[^/?]*@)(?=[/?]|$)/, '$1%20');
  if (!/^postgres(ql)?:\/\/[^#]*$/.test(url) || !URL.canParse(whole) || new URL(whole).pathname.includes('@')) {
    throw invalidOption('postgres: url must be like postgres://user:password@host:5432/database, percent-encoded.');
  }
  const { hostname, port, username, password, pathname, searchParams } = new URL(whole);
  const given: Parameters = Object.fromEntries(searchParams);
  const names = Object.keys(given);
  // The name is not quoted: it may be the rest of a password that was not percent-encoded.
  if (names.length < searchParams.size || names.some((name) => !Object.hasOwn(PARAMETERS, name))) {
    throw invalidOption(
      `postgres: url may have only these parameters, once each: ${Object.keys(PARAMETERS).join(', ')}.`,
    );
  }
  checkOptions('postgres: url', given, PARAMETERS);
  return {
    settings: {
      host: given.host || percentDecode(hostname.replace(/^\[|\]$/g, '')).trim(),
      port: Number(given.port ?? port) || undefined,
      user: given.user || percentDecode(username),
      password: given.password || percentDecode(password),
      database: given.dbname || percentDecode(pathname.slice(1)),
      application_name: given.application_name,
      options: given.options,
      ssl: tlsOf(given),
    },
    /** The path for each of the `ssl` option's files. */
    tlsFiles: Object.entries(TLS_FILES).flatMap(([parameter, option]) => {
      const path = given[parameter];
      return path === undefined || path === 'system' ? [] : [{ parameter, option, path }];
    }),
    channelBinding: given.channel_binding,
    connectTimeoutMs: 1000 * Number(given.connect_timeout ?? 0),
    schema: given.schema,
  };
}

function tlsOf(given: Parameters): false | ConnectionOptions | undefined {
  const { sslmode, ssl, sslaccept, sslrootcert = 'system' } = given;
  const isOff = ssl === 'false' || ssl === '0';
  const needsTls =
    (sslmode !== undefined && sslmode !== 'disable') ||
    (ssl !== undefined && !isOff) ||
    given.channel_binding === 'require' ||
    given.sslnegotiation === 'direct' ||
    ['sslaccept', ...Object.keys(TLS_FILES)].some((name) => name in given);
  const forbidsTls = isOff || sslmode === 'disable';
  if ((needsTls && forbidsTls) || (sslaccept && sslmode === 'no-verify')) {
    throw invalidOption("postgres: the url's parameters disagree about TLS.");
  }
  if (!needsTls) return forbidsTls ? false : undefined;
  if (sslmode === 'no-verify') return { rejectUnauthorized: false };
  // A public CA vouches for anyone, so the name may go unchecked only with a private one.
  return sslmode === 'verify-ca' && sslrootcert !== 'system' ? { checkServerIdentity: () => undefined } : {};
}
