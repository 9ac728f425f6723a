/**
 * JSON text may hold numbers with more digits than a JavaScript number has, and `JSON.parse` rounds those silently.
 * A number counts as rounded if writing it again would give another value.
 */

/** Up to 15 digits always survive, unless the exponent is near the end of the range. */
const MAY_BE_ROUNDED = /\d[\d.]{15}|\d[eE][+-]?\d{3}/;
/** Escapes and quotes are matched only to tell which digits are inside a string. */
const TOKEN = /\\.|"|-?\d[\d.eE+-]*/g;
const NUMBER_PARTS = /^-?(\d+)\.?(\d*)(?:e(.+))?$/i;

export function hasRoundedNumber(json: string): boolean {
  return quoteRounded(json) !== json;
}

/** As `JSON.parse`, but an integer that it would round is a BigInt, and reading any other such number throws. */
export function parseExact(json: string): unknown {
  const value = JSON.parse(json);
  const quoted = quoteRounded(json);
  if (quoted === json) return value;
  const root = { value };
  restore(root, { value: JSON.parse(quoted) });
  return root.value;
}

export function roundingError(): RangeError {
  return new RangeError('The value holds a number that JavaScript would round. Write it as a string.');
}

function quoteRounded(json: string): string {
  if (!MAY_BE_ROUNDED.test(json)) return json;
  let isInString = false;
  return json.replace(TOKEN, (token) => {
    if (token === '"') isInString = !isInString;
    return isInString || !MAY_BE_ROUNDED.test(token) || survives(token) ? token : `"${token}"`;
  });
}

function survives(text: string): boolean {
  const written = String(Number(text));
  return written === text || magnitudeOf(written) === magnitudeOf(text);
}

/** The same for each spelling of one value. `undefined` for `Infinity`. */
function magnitudeOf(text: string): string | undefined {
  const [, whole, fraction, exponent = 0] = NUMBER_PARTS.exec(text) ?? [];
  if (whole === undefined) return undefined;
  const digits = whole + fraction;
  const { 0: significant, index } = /[1-9](?:\d*[1-9])?/.exec(digits) ?? { 0: '', index: 0 };
  return significant && `${significant}e${Number(exponent) + whole.length - index}`;
}

/** The two differ only where `quoted` has a rounded number's text. */
function restore(parsed: Record<string, unknown>, quoted: Record<string, unknown>): void {
  for (const [key, value] of Object.entries(parsed)) {
    const other = quoted[key];
    if (typeof value === 'object' && value !== null) restore(value as never, other as never);
    else if (typeof value === 'number' && typeof other === 'string') {
      // One beyond a number's range may have millions of digits, which would take long to convert.
      const isInteger = Number.isFinite(value) && /^-?\d+$/.test(other);
      Object.defineProperty(parsed, key, isInteger ? { value: BigInt(other) } : { get: refuseToRound });
    }
  }
}

function refuseToRound(): never {
  throw roundingError();
}
