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
