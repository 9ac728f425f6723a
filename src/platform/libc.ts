/** The way to the few C calls that Node does not offer. */
import { createRequire } from 'node:module';
import { getSystemErrorMap } from 'node:util';
import { installError } from '../base/errors.js';
import { errnoName } from './errno.js';
import { checkPlatform } from './system.js';

type Koffi = typeof import('koffi');
type Library = ReturnType<Koffi['load']>;
type Call = (...values: (number | bigint | string | Uint8Array)[]) => number;

/** Where Windows has its basic calls. */
export const KERNEL = 'kernelbase.dll';

let koffi: Koffi | undefined;
const addresses = new Map<string, bigint>();
const libraries = new Map<string | null, Library>();

function load(): Koffi {
  if (koffi) return koffi;
  checkPlatform();
  try {
    // Under this name, file tracers follow it.
    const require = createRequire(import.meta.url);
    koffi = require('koffi') as Koffi;
    return koffi;
  } catch (error) {
    throw installError('koffi', error);
  }
}

function libraryOf(name: string | null): Library {
  const library = libraries.get(name) ?? load().load(name as string);
  libraries.set(name, library);
  return library;
}

/**
 * Declares C functions, by default of this process. They are bound at first use, so that importing a module loads no
 * addon, and one system never looks for another's.
 */
export function libc<Name extends string>(
  prototypes: Record<Name, string>,
  library: string | null = null,
): () => Record<Name, Call> {
  let bound: Record<Name, Call> | undefined;
  return () => {
    bound ??= Object.fromEntries(
      Object.entries<string>(prototypes).map(([name, prototype]) => [name, libraryOf(library).func(prototype)]),
    ) as unknown as Record<Name, Call>;
    return bound;
  };
}

export function addressOf(memory: Uint8Array): bigint {
  return load().address(memory);
}

/** Looked up once: like binding, that aborts the process if a worker is terminated just then. */
export function addressOfFunction(name: string, library: string | null = null): bigint {
  const address = addresses.get(name) ?? libraryOf(library).symbol(name);
  addresses.set(name, address);
  return address;
}

/** The caller keeps the memory valid for as long as the result can be reached. */
export function memoryAt(address: number, sizeBytes: number): ArrayBuffer {
  return load().view(BigInt(address), sizeBytes);
}

/** Node calls a hook, which is a C function and its one argument, when this thread ends in any way. */
export const cleanupHooks = libc({
  addHook: 'int napi_add_env_cleanup_hook(void *, void *, intptr_t)',
  removeHook: 'int napi_remove_env_cleanup_hook(void *, void *, intptr_t)',
});

/** This thread's `napi_env`. */
export function nodeEnvironment(): bigint {
  return load().node.env as unknown as bigint;
}

export function lastErrno(): number {
  return load().errno();
}

/** Worded as Node words its own. */
export function systemError(call: string, errno: number = lastErrno(), path?: string): Error {
  const [code, text] = getSystemErrorMap().get(-errno) ?? [errnoName(errno), `system error ${errno}`];
  return Object.assign(new Error(`${code}: ${text}, ${call}${path === undefined ? '' : ` '${path}'`}`), { code });
}

const kernel = libc({ lastError: 'uint32_t GetLastError()' }, KERNEL);
const libuv = libc({
  handleOf: 'intptr_t uv_get_osfhandle(int)',
  translate: 'int uv_translate_sys_error(int)',
});

/** The Windows handle behind one of Node's descriptors. */
export function handleOf(fd: number): number {
  kernel(); // Bound in the first `open`, and not at the first error.
  return libuv().handleOf(fd);
}

export function lastWindowsError(): number {
  return kernel().lastError();
}

export function windowsError(call: string, path?: string): Error {
  const number = lastWindowsError();
  return systemError(`${call} (Windows error ${number})`, -libuv().translate(number), path);
}
