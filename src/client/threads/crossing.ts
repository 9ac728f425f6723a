/**
 * Copies a value to another thread. `postMessage` alone would ignore `toJSON`, refuse a function, make a plain Uint8Array
 * of a Buffer, and lose an error's name and fields, so a handler's values would be stored differently in a thread.
 */
import { types } from 'node:util';
import { SpillwayError } from '../../base/errors.js';
import { fromFailure, toFailure } from '../../base/failure.js';

type Fields = Record<string, unknown>;

/** `buffers` and `errors` point into `value`, and still do after `postMessage`. */
type Copy = {
  value: unknown;
  buffers: Uint8Array[];
  errors: [error: Error, hidden: Fields, shown: Fields][];
};

/** A string is JSON, which crosses faster than objects do. */
export type Packed = string | Copy;

/** Well below what `postMessage` can take, so that a value which is too deep fails here, and as its job's fault. */
const DEPTH_MAX = 1000;
const ERROR_FIELDS = ['name', 'message', 'stack', 'code', 'cause', 'errors'];
const ERROR_CLASSES = [
  AggregateError,
  EvalError,
  RangeError,
  ReferenceError,
  SyntaxError,
  TypeError,
  URIError,
  SpillwayError,
];

/** Runs the value's getters and `toJSON`, and throws if they do. */
export function pack(value: unknown): Packed {
  if (isPlainJson(value, 1)) return JSON.stringify(value);
  const packer = new Packer();
  return { value: packer.copy(value), buffers: packer.buffers, errors: packer.errors };
}

/** Never throws: an error that cannot be copied is reduced to its text. */
export function packThrown(thrown: unknown): Packed {
  try {
    return pack(thrown);
  } catch {
    return pack(fromFailure(toFailure(thrown)));
  }
}

/** `classOf` may choose an error's class. Otherwise a built-in one is found by its name. */
export function unpack(packed: Packed, classOf?: (fields: Fields) => { prototype: Error } | undefined): unknown {
  if (typeof packed === 'string') return JSON.parse(packed);
  const { value, buffers, errors } = packed;
  for (const bytes of buffers) Object.setPrototypeOf(bytes, Buffer.prototype);
  for (const [error, hidden, shown] of errors) {
    const fields = { ...hidden, ...shown };
    const { prototype } = classOf?.(fields) ?? ERROR_CLASSES.find(({ name }) => name === fields.name) ?? Error;
    Object.setPrototypeOf(error, prototype);
    for (const [key, value] of Object.entries(fields))
      Object.defineProperty(error, key, {
        value,
        enumerable: Object.hasOwn(shown, key),
        writable: true,
        configurable: true,
      });
  }
  return value;
}

class Packer {
  readonly buffers: Copy['buffers'] = [];
  readonly errors: Copy['errors'] = [];
  /** So that cycles end, and shared parts stay shared. */
  readonly #copies = new Map<object, unknown>();
  #depth = 0;

  copy(value: unknown): unknown {
    if (typeof value === 'function' || typeof value === 'symbol') return undefined;
    if (typeof value !== 'object' || value === null) return value;
    const isPlain = Object.getPrototypeOf(value) === Object.prototype || Array.isArray(value);
    if (++this.#depth > DEPTH_MAX)
      throw new RangeError(`A value of over ${DEPTH_MAX} levels cannot pass between threads.`);
    const copy = this.#copies.get(value) ?? (isPlain ? undefined : this.#copyBuiltIn(value)) ?? this.#copyAsJson(value);
    this.#depth--;
    return copy;
  }

  #copyAsJson(value: object): unknown {
    const { toJSON } = value as { toJSON?: unknown };
    const source: unknown = typeof toJSON === 'function' ? toJSON.call(value, '') : value;
    if (source !== value) return this.copy(source);
    if (!Array.isArray(value)) return this.#copyFields(value, Object.keys(value), this.#remember(value, {}));
    const list = this.#remember<unknown[]>(value, []);
    for (const each of value) list.push(this.copy(each));
    return list;
  }

  #copyBuiltIn(value: object): object | undefined {
    if (types.isUint8Array(value)) {
      // A view would take its whole buffer along.
      const bytes = this.#remember(value, value.length === value.buffer.byteLength ? value : new Uint8Array(value));
      if (Buffer.isBuffer(value)) this.buffers.push(bytes);
      return bytes;
    }
    if (value instanceof Error || types.isNativeError(value)) {
      const error = this.#remember(value, new Error());
      const hiddenKeys = ERROR_FIELDS.filter((key) => key in value);
      this.errors.push([
        error,
        this.#copyFields(value, hiddenKeys, {}),
        this.#copyFields(value, Object.keys(value), {}),
      ]);
      return error;
    }
    if (types.isMap(value)) {
      const map = this.#remember(value, new Map());
      for (const [key, each] of value) map.set(this.copy(key), this.copy(each));
      return map;
    }
    if (types.isSet(value)) {
      const set = this.#remember(value, new Set());
      for (const each of value) set.add(this.copy(each));
      return set;
    }
    return isClonedWhole(value) ? value : undefined;
  }

  #copyFields(source: object, keys: string[], target: Fields): Fields {
    for (const key of keys) {
      const value = this.copy((source as Fields)[key]);
      // Assigning would set the prototype.
      if (key === '__proto__') Object.defineProperty(target, key, { value, enumerable: true });
      else target[key] = value;
    }
    return target;
  }

  #remember<T>(value: object, copy: T): T {
    this.#copies.set(value, copy);
    return copy;
  }
}

/** Whether JSON gives it back unchanged. */
function isPlainJson(value: unknown, depth: number): boolean {
  if (typeof value !== 'object')
    return typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value);
  if (value === null) return true;
  if (depth > DEPTH_MAX) return false;
  const isArray = Array.isArray(value);
  if (!isArray && Object.getPrototypeOf(value) !== Object.prototype) return false;
  for (const each of isArray ? value : Object.values(value)) if (!isPlainJson(each, depth + 1)) return false;
  return true;
}

function isClonedWhole(value: object): boolean {
  return (
    types.isDate(value) ||
    types.isRegExp(value) ||
    types.isArrayBufferView(value) ||
    types.isAnyArrayBuffer(value) ||
    (types.isBoxedPrimitive(value) && !types.isSymbolObject(value))
  );
}
