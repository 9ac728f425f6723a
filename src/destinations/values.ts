/** The values that a user's function returns. */

export function isPlainObject(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null;
}

export function isBinary(value: unknown): boolean {
  return ArrayBuffer.isView(value) || value instanceof ArrayBuffer;
}

/**
 * For a result that a client reads only later, when the function may have reused it for the next message.
 * `copyInstance` gets each object that is no plain one, array or bytes, and `convertNumber` each number.
 */
export function deepCopy(
  value: unknown,
  copyInstance: (instance: object) => unknown,
  convertNumber?: (number: number) => unknown,
): unknown {
  if (typeof value === 'number' && convertNumber) return convertNumber(value);
  if (typeof value !== 'object' || value === null) return value;
  if (value instanceof Uint8Array) return Buffer.from(value);
  if (Array.isArray(value)) return value.map((element) => deepCopy(element, copyInstance, convertNumber));
  if (!isPlainObject(value)) return copyInstance(value);
  // Spread first, so that a key named __proto__ stays a key.
  const copy: Record<string, unknown> = { ...value };
  for (const key of Object.keys(copy)) copy[key] = deepCopy(copy[key], copyInstance, convertNumber);
  return copy;
}
