/** Where the server is, checked so that no wish for TLS yields a plain connection and no error quotes the URL. */
import { unescape as percentDecode } from 'node:querystring';
import type { MongoClientOptions } from 'mongodb';
import * as driver from 'mongodb';
import { kindOf, messageOf } from '../../base/errors.js';
import { checkValue, invalidOption, object } from '../../base/options.js';
import { withoutUndefined } from '../address.js';
import { checkPeer } from '../peers.js';

checkPeer('mongodb');

export interface Address {
  readonly url: string;
  readonly options: MongoClientOptions;
  readonly database: string;
  /** Only so that it is hidden: a URL with several hosts is none to `URL`. */
  readonly password: string;
}

const URL_PARTS = /^mongodb(?:\+srv)?:\/\/(?:[^:@/]*(?::([^@/]*))?@)?[^@/?]+(?:\/([^@?]*))?(?:\?(.*))?$/s;
/** The driver reads these and then connects without TLS, unless `tls` is set too. */
const NEEDS_TLS = /^(tls.+|ca|cert|key|pfx|crl|passphrase|secureContext|servername|checkServerIdentity)$/i;
/** The driver would wait 30 seconds for each: the forwarder's whole deadline, and closing does not end a handshake. */
const SELECTION_TIMEOUT_MS = 3000;
const CONNECT_TIMEOUT_MS = 5000;

export function toAddress(url: string, given: MongoClientOptions, database: string | undefined): Address {
  checkValue('mongodb', 'connection', given, object);
  const [isValid, password = '', path = '', query = ''] = URL_PARTS.exec(url) ?? [];
  if (!isValid)
    throw invalidOption('mongodb: url must be like mongodb://user:password@host/database, percent-encoded.');
  if (!database && !path) throw invalidOption('mongodb: name the database, in url or as database.');

  const options = withoutUndefined(given);
  const settings = [...new URLSearchParams(query), ...Object.entries(options)];
  const has = (pattern: RegExp): boolean => settings.some(([name]) => pattern.test(name));
  const wishes = settings.filter(([name]) => /^(tls|ssl)$/i.test(name)).map(([, value]) => String(value));
  if (has(NEEDS_TLS) || wishes.some((wish) => wish !== 'false')) {
    if (wishes.some((wish) => wish !== 'true')) {
      throw invalidOption('mongodb: some settings ask for TLS, so tls and ssl must be true or absent.');
    }
    options.tls = true;
  }
  // `killSessions` is outside the Stable API. This client is ours alone, so the application's commands stay strict.
  if (typeof options.serverApi === 'object') options.serverApi = { ...options.serverApi, strict: false };
  if (!has(/^serverSelectionTimeoutMS$/i)) options.serverSelectionTimeoutMS = SELECTION_TIMEOUT_MS;
  if (!has(/^connectTimeoutMS$/i)) options.connectTimeoutMS = CONNECT_TIMEOUT_MS;
  try {
    // It connects only when used.
    new driver.MongoClient(url, options);
  } catch (error) {
    const unknown = /^options? [\w, ]+ (is|are) not supported$/.exec(messageOf(error))?.[0];
    throw invalidOption(`mongodb: the driver refuses url or connection: ${unknown ?? kindOf(error)}.`);
  }
  return { url, options, database: database ?? percentDecode(path), password: percentDecode(password) };
}
