/** The way to the few C calls that Node does not offer. Flag values in this folder are Linux's on x64 and arm64. */
import { createRequire } from 'node:module';
import { getSystemErrorMap } from 'node:util';
import { installError, SpillwayError } from '../base/errors.js';
import { errnoName } from './errno.js';

type Koffi = typeof import('koffi');
type Call = (...values: (number | bigint | string)[]) => number;

let loaded: { koffi: Koffi; self: ReturnType<Koffi['load']> } | undefined;

export function checkPlatform(platform: string = process.platform, arch: string = process.arch): void {
  if (platform === 'linux' && (arch === 'x64' || arch === 'arm64')) return;
  throw new SpillwayError(
    'ERR_UNSUPPORTED_PLATFORM',
    `A Spillway store needs Linux on x64 or arm64, and this is ${platform} on ${arch}. Run it in a Linux container.`,
  );
}

function load(): NonNullable<typeof loaded> {
  if (loaded) return loaded;
  checkPlatform();
  try {
    // Under this name, file tracers follow it.
    const require = createRequire(import.meta.url);
    const koffi: Koffi = require('koffi');
    loaded = { koffi, self: koffi.load(null as never) };
    return loaded;
  } catch (error) {
    throw installError('koffi', error);
  }
}

/** Declares C functions of this process. They are bound at first use, so that importing a module loads no addon. */
export function libc<Name extends string>(prototypes: Record<Name, string>): () => Record<Name, Call> {
  let bound: Record<Name, Call> | undefined;
  return () => {
    bound ??= Object.fromEntries(
      Object.entries<string>(prototypes).map(([name, prototype]) => [name, load().self.func(prototype)]),
    ) as unknown as Record<Name, Call>;
    return bound;
  };
}

export function addressOf(memory: Uint8Array): bigint {
  return load().koffi.address(memory);
}

export function addressOfFunction(name: string): bigint {
  return load().self.symbol(name);
}

/** This thread's `napi_env`. */
export function nodeEnvironment(): bigint {
  return load().koffi.node.env as unknown as bigint;
}

export function lastErrno(): number {
  return load().koffi.errno();
}

/** Worded as Node words its own. */
export function systemError(call: string, errno: number = lastErrno(), path?: string): Error {
  const [code, text] = getSystemErrorMap().get(-errno) ?? [errnoName(errno), 'system error'];
  return Object.assign(new Error(`${code}: ${text}, ${call}${path === undefined ? '' : ` '${path}'`}`), { code });
}
