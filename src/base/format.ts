import { SpillwayError } from './errors.js';

/** The version of everything that is stored. Every file in a store's folder carries it. */
export const FORMAT_VERSION = 3;

export function refuseNewerFormat(version: number, path: string): void {
  if (version <= FORMAT_VERSION) return;
  throw new SpillwayError(
    'ERR_NEWER_FORMAT',
    `${path} has format ${version}, but this release of Spillway reads up to format ${FORMAT_VERSION}. ` +
      'It was left as it is. Upgrade Spillway to open it.',
  );
}
