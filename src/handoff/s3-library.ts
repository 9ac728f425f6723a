import { createRequire } from 'node:module';
import { codeOf, SpillwayError } from '../base/errors.js';
import { checkPeer } from '../destinations/peers.js';

export type S3Library = typeof import('@aws-sdk/client-s3');

/** Loaded on demand, since `directory` shares the entry point and needs no library. */
export function loadS3Library(): S3Library {
  checkPeer('@aws-sdk/client-s3');
  try {
    const require = createRequire(import.meta.url);
    return require('@aws-sdk/client-s3');
  } catch (cause) {
    if (codeOf(cause) !== 'MODULE_NOT_FOUND') throw cause;
    const problem = 'S3 needs @aws-sdk/client-s3 beside spillway: npm install @aws-sdk/client-s3';
    throw new SpillwayError('ERR_INSTALL', problem, { cause });
  }
}
