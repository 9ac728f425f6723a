/** Makes one set of amqplib options out of `url` and `connection`. */
import { unescape as percentDecode } from 'node:querystring';
import type { ConnectionOptions } from 'node:tls';
import type { Options } from 'amqplib';
import { checkValue, either, invalidOption, object, type Rule, rule } from '../../base/options.js';
import { hostAndPort, withoutUndefined } from '../address.js';

/** The types of amqplib 0.10 have no name for these. */
export interface SocketOptions extends ConnectionOptions {
  noDelay?: boolean;
  keepAlive?: boolean;
  keepAliveDelay?: number;
  clientProperties?: Record<string, unknown>;
  credentials?: { mechanism: string; response(): Buffer; username?: string; password?: string };
}

/** amqplib's address and socket options in one object, such as `{ protocol: 'amqps', hostname, ca }`. */
export type RabbitmqConnection = Options.Connect & SocketOptions;

/** While RabbitMQ blocks us there is no deadline, and only missed heartbeats reveal a dead link. */
const HEARTBEAT_SECONDS = 15;
const URL_PARAMETERS = ['heartbeat', 'frameMax', 'channelMax', 'maxFrameSize', 'locale'];
const TLS_OPTIONS = ['ca', 'cert', 'key', 'pfx', 'secureContext'];
const FOREIGN_TLS_OPTIONS = ['url', 'tls', 'ssl'];

/** A stray `@` means that part of a password would be read as the host or vhost, which errors name. */
export const amqpUrl: Rule = rule('an amqp:// or amqps:// URL, its password percent-encoded', (value) => {
  if (typeof value !== 'string' || !URL.canParse(value)) return false;
  const { protocol, hostname, pathname, search, hash } = new URL(value);
  return /^amqps?:$/.test(protocol) && hostname !== '' && !`${pathname}${search}${hash}`.includes('@');
});

export function toAddress(url: string | undefined, connection: RabbitmqConnection | string): RabbitmqConnection {
  checkValue('rabbitmq', 'the result of connection', connection, either(object, amqpUrl));
  const fromUrl = url ? parseUrl(url) : {};
  const given = typeof connection === 'string' ? parseUrl(connection) : withoutUndefined(connection);
  const address = { heartbeat: HEARTBEAT_SECONDS, ...fromUrl, ...given };
  // amqplib would ignore these, and send the password in clear.
  const foreign = FOREIGN_TLS_OPTIONS.find((name) => Reflect.get(given, name));
  if (foreign) {
    throw invalidOption(
      `rabbitmq: amqplib would ignore ${foreign}. Give url beside connection, and protocol and ca among its options.`,
    );
  }
  // Whichever setting asks for TLS, no other takes that back.
  if (fromUrl.protocol === 'amqps' || TLS_OPTIONS.some((name) => Reflect.get(given, name))) address.protocol = 'amqps';
  // Given only `host`, amqplib would quietly connect to localhost.
  if (typeof address.hostname !== 'string') throw invalidOption('rabbitmq: give url, or connection with a hostname.');
  return address;
}

function parseUrl(url: string): RabbitmqConnection {
  const { protocol, username, password, pathname, searchParams } = new URL(url);
  const { host, port } = hostAndPort(new URL(url));
  return {
    ...Object.fromEntries([...searchParams].filter(([name]) => URL_PARAMETERS.includes(name))),
    ...((username || password) && { username: percentDecode(username), password: percentDecode(password) }),
    protocol: protocol.slice(0, -1),
    hostname: host,
    port,
    // amqplib decodes this one itself.
    vhost: pathname.slice(1),
  };
}
