/** Turns the lines of a file into messages. A file holds either JSON values or exported messages, never both. */
import { messageOf } from '../base/errors.js';
import { hasRoundedNumber, roundingError } from '../base/exact-json.js';
import { encode } from '../client/codecs.js';
import type { CodecName, EncodedMessage } from '../index.js';
import { Kind } from '../ring/envelope.js';
import { fromExportLine, isExportLine, type Line } from './export-line.js';

export type Form = 'values' | 'export';
export type ValueOptions = Omit<EncodedMessage, 'bytes' | 'codec'> & { readonly codec: CodecName };

/** It drops a byte-order mark. */
const utf8 = new TextDecoder('utf-8', { fatal: true });
const NOT_UTF8 =
  'It is not UTF-8 text. Unpack the file if it is compressed. Convert it if it is UTF-16, as Windows PowerShell ' +
  'writes, or in a code page: iconv -f UTF-16 -t UTF-8.';

export class LineReader {
  /** As the first line declares it, unless the user has. */
  form: Form | undefined;
  hasReadArray = false;
  readonly #takesAllAsValues: boolean;
  readonly #options: ValueOptions;

  constructor(takesAllAsValues: boolean, options: ValueOptions) {
    this.#takesAllAsValues = takesAllAsValues;
    this.#options = options;
  }

  /** `undefined` for a blank line. Throws the reason why a line is bad. */
  read(bytes: Buffer): Line | undefined {
    const text = decode(bytes).trim();
    if (text === '') return undefined;
    const value = parse(text);
    const isExport = !this.#takesAllAsValues && isExportLine(value);
    this.form ??= isExport ? 'export' : 'values';
    if (isExport !== (this.form === 'export')) {
      throw new Error('The file mixes exported messages and plain values. Push each kind on its own.');
    }
    if (isExport && hasRoundedNumber(text)) throw roundingError();
    if (isExport) return fromExportLine(value);
    this.hasReadArray ||= Array.isArray(value);
    const { codec, name, priority, dueAt, expiresAt } = this.#options;
    return { bytes: encodeValue(codec, text, value), codec, name, priority, dueAt, expiresAt };
  }
}

function decode(bytes: Buffer): string {
  try {
    return utf8.decode(bytes);
  } catch {
    throw new Error(NOT_UTF8);
  }
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    if (text.includes('\0')) throw new Error(NOT_UTF8);
    if (text.includes('\r'))
      throw new Error("It has a carriage return with no line feed. Convert with tr '\\r' '\\n'.");
    const remedy = text === '[' ? "For an array, pipe the file through jq -c '.[]'" : 'jq -c undoes pretty-printing';
    throw new Error(`It is not JSON (${messageOf(error)}). Each line must hold one whole value. ${remedy}.`);
  }
}

/** JSON is stored as it was written, so that no number is rounded. */
function encodeValue(codec: CodecName, text: string, value: unknown): Buffer {
  if (codec === 'json') return Buffer.from(text);
  if (codec === 'msgpack') JSON.stringify(value, refuseRounded);
  if (codec === 'msgpack' && hasRoundedNumber(text)) throw roundingError();
  return Buffer.from(encode(Kind[codec], value));
}

function refuseRounded(_key: string, value: unknown): unknown {
  if (typeof value !== 'number' || Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
  throw new Error('A number beyond 2^53 may be rounded on its way to MessagePack. Quote it, or use the json codec.');
}
