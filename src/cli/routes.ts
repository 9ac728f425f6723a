/** Where `drain` sends each queue: as flags say, or as a config module does. */
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { messageOf } from '../base/errors.js';
import { isSecretName, object } from '../base/options.js';
import { hideCredentials } from '../destinations/secrets.js';
import type { Destination, ForwardOptions } from '../index.js';
import { type Arguments, CommandError, type Flags, usageError } from './command.js';
import { TARGETS } from './targets.js';

export type Route = Readonly<{ queue: string; destination: Destination; options: ForwardOptions }>;

const SCHEMES = [...new Set(TARGETS.flatMap(({ schemes }) => schemes))].map((scheme) => `${scheme}://`).join(', ');

const URL_FLAGS: Flags = {
  'to URL': 'Redis, RabbitMQ, beanstalkd, HTTP, PostgreSQL, MongoDB, Kafka or memcached (default: $SPILLWAY_TO)',
  'option KEY=VALUE...': "One of the destination's own options, as JSON or text: table=jobs, headers.X-App=shop",
  'rpush KEY': 'Redis: a list whose consumers pop from the left',
  'lpush KEY': 'Redis: a list whose consumers pop from the right',
  'stream KEY': 'Redis: a stream',
  'bullmq NAME': 'Redis: a BullMQ queue',
  'prefix PREFIX': 'With --bullmq (default bull)',
  'laravel QUEUE': 'Redis: a Laravel queue, with --option prefix=… --option job=…',
  'amqp-queue NAME': 'RabbitMQ: a queue that exists',
  'exchange NAME': 'RabbitMQ: an exchange',
  'routing-key KEY': 'With --exchange',
  'tube NAME': 'beanstalkd: a tube',
};

export const ROUTE_FLAGS: Flags = {
  ...URL_FLAGS,
  'config FILE': 'In place of those: a module whose default export is { [queue]: destination }',
};

export async function routesOf(args: Arguments): Promise<Route[]> {
  const queue: string | undefined = args.operands[1];
  const config = args.text('config');
  if (config === undefined) {
    if (!queue) throw usageError('Name the QUEUE to drain, or give --config.');
    return [{ queue, destination: await destinationOf(args), options: {} }];
  }
  args.forbid(
    Object.keys(URL_FLAGS).map((flag) => flag.split(' ')[0]),
    'does not go with --config',
  );
  const routes = (await loadConfig(config)).filter((route) => queue === undefined || route.queue === queue);
  if (routes.length > 0) return routes;
  throw configError(config, `names no destination${queue === undefined ? '' : ` for ${JSON.stringify(queue)}`}.`);
}

function destinationOf(args: Arguments): Promise<Destination> {
  const url = args.text('to') ?? process.env.SPILLWAY_TO;
  if (!url) throw usageError('Say where to send the messages: --to URL, or --config FILE.');
  const scheme = url.split('://')[0];
  const fitting = TARGETS.filter(({ schemes }) => schemes.includes(scheme));
  if (fitting.length === 0) throw usageError(`The URL must start with one of ${SCHEMES}.`);
  const chosen = fitting.find(({ flag }) => flag === undefined || args.has(flag));
  if (!chosen) throw usageError(`Say where in ${scheme}: ${fitting.map(({ flag }) => `--${flag}`).join(' or ')}.`);
  for (const { flag, extras = [] } of TARGETS) {
    if (!flag || flag === chosen.flag) continue;
    args.forbid([flag, ...extras], `does not go with ${chosen.flag ? `--${chosen.flag}` : `${scheme}://`}`);
  }
  const given = optionsOf(args);
  const options = (fixed: object): never => {
    const set = Object.entries(fixed).filter(([, value]) => value !== undefined);
    const clash = set.find(([key]) => Object.hasOwn(given, key));
    if (clash) throw usageError(`--option ${clash[0]} is already set by --to or another flag.`);
    return { ...given, ...Object.fromEntries(set) } as never;
  };
  return chosen.create({ url, name: (chosen.flag && args.text(chosen.flag)) ?? '', args, options });
}

/** A value is not quoted back: it may be a secret. */
function optionsOf(args: Arguments): Record<string, unknown> {
  let options: Record<string, unknown> = {};
  for (const pair of args.texts('option')) {
    const [, key, member, text] = /^([A-Za-z]+)(?:\.([^=]+))?=(.*)$/s.exec(pair) ?? [];
    if (!key) throw usageError('--option takes KEY=VALUE or KEY.MEMBER=VALUE.');
    // A password is text, even if it is all digits.
    const value = isSecretName(member ?? key) ? text : parseOrKeep(text);
    const others = object.accepts(options[key]) ? (options[key] as object) : {};
    options = { ...options, [key]: member === undefined ? value : { ...others, [member]: value } };
  }
  return options;
}

/** A number that would not be printed as it was given, such as a long key, stays text. */
function parseOrKeep(text: string): unknown {
  try {
    const value = JSON.parse(text);
    return typeof value === 'number' && String(value) !== text ? text : value;
  } catch {
    return text;
  }
}

async function loadConfig(file: string): Promise<Route[]> {
  let config: unknown;
  try {
    config = (await import(pathToFileURL(resolve(file)).href)).default;
  } catch (error) {
    throw configError(file, `cannot be loaded: ${hideCredentials(messageOf(error))}`);
  }
  const shape = 'must have the default export { [queue]: destination } or { [queue]: { destination, ...options } }.';
  if (!object.accepts(config)) throw configError(file, shape);
  return Object.entries(config as object).map(([queue, entry]) => {
    const { destination, ...options } = typeof entry?.send === 'function' ? { destination: entry } : (entry ?? {});
    if (typeof destination?.send !== 'function') throw configError(file, shape);
    return { queue, destination, options };
  });
}

function configError(file: string, problem: string): CommandError {
  return new CommandError('ERR_CONFIG', `The config ${file} ${problem}`);
}
