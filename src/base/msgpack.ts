/** msgpackr takes longer to load than all the rest, and a first push of JSON does not need it. */
import { createRequire } from 'node:module';
import type { Options, Packr } from 'msgpackr';
import { installError } from './errors.js';

function loadMsgpackr(): typeof import('msgpackr') {
  try {
    // Under this name, file tracers follow it.
    const require = createRequire(import.meta.url);
    return require('msgpackr');
  } catch (error) {
    throw installError('msgpackr', error);
  }
}

/** Plain MessagePack, each value readable on its own and in any language. It is made at first use. */
export function lazyPackr(options: Options = {}): () => Packr {
  let packr: Packr | undefined;
  return () => {
    packr ??= new (loadMsgpackr().Packr)({ ...options, useRecords: false });
    return packr;
  };
}

/** msgpackr's `REUSE_BUFFER_MODE` and `RESET_BUFFER_MODE`: it returns its own buffer, and writes there again next time. */
const IN_PLACE = 512 | 1024;
let target: Buffer | undefined;
let targetMemory: ArrayBufferLike;
let targetOffset = 0;

/** Valid only until anything in this thread packs again. It saves an allocation, and the bytes stay in the cache. */
export function packBorrowed(packr: Packr, value: unknown): Uint8Array {
  const packed = packr.pack(value, IN_PLACE) as Buffer & { start: number; end: number };
  // Asking for these is a call into V8's runtime.
  if (packed !== target) [target, targetMemory, targetOffset] = [packed, packed.buffer, packed.byteOffset];
  return new Uint8Array(targetMemory, targetOffset + packed.start, packed.end - packed.start);
}
