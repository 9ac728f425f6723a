/** Values as PHP's `serialize` writes them, and the limits of what reaches a Laravel worker unharmed. */
import type { Message } from '../../base/message.js';
import { sizeOf, textOf } from '../byte-writer.js';
import { checkPlain } from '../json.js';

/** PHP's `json_decode` stops at 512 levels, and the worker then takes the job again and again. */
const DEPTH_MAX = 500;
/** Redis's JSON keeps 14 digits, and Laravel passes each job through it for a retry. */
const RETRY_INTEGER_MAX = 1e14 - 1;
/**
 * Laravel overwrites `job` before it calls the handler. It reads the others as more jobs or classes to run, which a
 * message's value must not be able to name.
 */
const OWN_PROPERTIES = new Set(['job', 'chained', 'chainCatchCallbacks', 'middleware']);
const GLANCE_MAX_BYTES = 65_536;
const GLANCE_DEPTH = 4;
/** No `\u`, which may be a lone surrogate, and no U+FFFD, which may stand for bytes that are not UTF-8. */
const CHARACTERS = String.raw`[^"\\\x00-\x1f\ufffd]*`;
const STRING = String.raw`"${CHARACTERS}(?:\\["\\/bfnrt]${CHARACTERS})*"`;
const SCALAR = String.raw`${STRING}|-?(?:0|[1-9]\d{0,13})(?:\.\d{1,14})?|true|false|null`;
const HARMLESS_JSON = new RegExp(`^${valuePattern(GLANCE_DEPTH)}$`);

function valuePattern(depth: number): string {
  if (depth === 0) return `(?:${SCALAR})`;
  const value = valuePattern(depth - 1);
  const listOf = (item: string, end: string): string => `(?:${item}(?:,(?!${end})|(?=${end})))*${end}`;
  return `(?:${SCALAR}|\\{${listOf(`${STRING}:${value}`, '\\}')}|\\[${listOf(value, '\\]')})`;
}

/**
 * Whether a glance shows that the stored bytes would pass `checkJsonData`, which spares writing them anew. It is strict,
 * since `pushEncoded` takes any bytes, and these must be one value, not more fields of the job.
 */
export function isHarmlessJson(message: Message): boolean {
  return message.codec === 'json' && sizeOf(message) <= GLANCE_MAX_BYTES && HARMLESS_JSON.test(textOf(message));
}

/** A job object whose properties are those of `data`. */
export function serializeJob(className: string, data: unknown): string {
  const properties = plain(data ?? {}, 0);
  if (typeof properties !== 'object' || Array.isArray(properties)) {
    throw new TypeError("An object job's data must be an object, with a key for each property.");
  }
  const entries = entriesOf(properties as object);
  let members = '';
  for (const [name, value] of entries) {
    if (OWN_PROPERTIES.has(name)) throw new TypeError(`The property ${name} is Laravel's own. Rename it.`);
    if (name.includes('\0')) throw new TypeError("A property's name cannot hold a NUL.");
    const serialized = serialize(value, 1);
    // As public, protected and private: SerializesModels looks under one of these names only, and we cannot know which.
    for (const scope of ['', '\0*\0', `\0${className}\0`]) members += serialize(scope + name, 1) + serialized;
  }
  return `O:${Buffer.byteLength(className)}:"${className}":${3 * entries.length}:{${members}}`;
}

/** Throws unless a string job's `data` is the same for the worker, also on a retry. */
export function checkJsonData(given: unknown, depth = 0): void {
  const value = plain(given, depth);
  if ((typeof value === 'bigint' || Number.isInteger(value)) && Math.abs(Number(value)) > RETRY_INTEGER_MAX) {
    throw new RangeError('Laravel would round an integer of over 14 digits. Send it as a string, or in an object job.');
  }
  if (typeof value !== 'object' || value === null) return;
  for (const key of Object.keys(value)) {
    checkText(key);
    checkJsonData((value as Record<string, unknown>)[key], depth + 1);
  }
}

function serialize(given: unknown, depth: number): string {
  const value = plain(given, depth);
  if (value === null || value === undefined) return 'N;';
  switch (typeof value) {
    case 'string':
      return `s:${Buffer.byteLength(value)}:"${value}";`;
    case 'boolean':
      return `b:${Number(value)};`;
    case 'number':
      return Number.isInteger(value) && Math.abs(value) < 2 ** 63 ? `i:${value};` : `d:${value};`;
    case 'bigint':
      if (BigInt.asIntN(64, value) !== value) throw new RangeError("A BigInt does not fit PHP's 64-bit integer.");
      return `i:${value};`;
    case 'object': {
      const entries = Array.isArray(value) ? [...value.entries()] : entriesOf(value);
      const members = entries.map(([key, each]) => serialize(key, depth) + serialize(each, depth + 1));
      return `a:${entries.length}:{${members.join('')}}`;
    }
    default:
      throw new TypeError(`PHP has no form for a ${typeof value}.`);
  }
}

function entriesOf(value: object): [string, unknown][] {
  return Object.entries(value).filter(([, each]) => each !== undefined);
}

/** What JSON would make of a value, such as a string of a Date. */
function plain(given: unknown, depth: number): unknown {
  if (typeof given === 'string') return checkText(given);
  if (depth > DEPTH_MAX) throw new RangeError(`The data is nested more than ${DEPTH_MAX} deep, which PHP cannot read.`);
  checkPlain(given);
  const toJSON = typeof given === 'object' && (given as { toJSON?: unknown } | null)?.toJSON;
  if (typeof toJSON !== 'function') return given;
  const value = toJSON.call(given);
  return typeof value === 'string' ? checkText(value) : value;
}

/** Laravel's script takes a job off the queue before it parses it, so a job that cannot be parsed vanishes. */
function checkText(text: string): string {
  if (!text.isWellFormed())
    throw new TypeError('The data has a lone surrogate, and Laravel would drop the job unseen.');
  return text;
}
