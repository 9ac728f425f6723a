/**
 * The first exchange on a connection. Releases with one protocol version share a folder, so these need no new version:
 *
 * - A new call. An engine that does not know it refuses that call alone.
 * - A new event or frame. A peer that does not know it ignores it.
 * - A new field, if its absence means what it meant before.
 *
 * Any other change to a call, the frames or the board does. Every version must be able to refuse every other, so the
 * shape of the `hello` frame and of an error in answer to it never changes.
 */
import type { PlainError } from '../base/errors.js';
import type { Precedence } from '../ownership/precedence.js';

export const PROTOCOL_VERSION = 3;
export const HELLO_ID = 0;

/** `isReturning`: the client has been connected to an earlier owner. `client` is the same on all of its connections. */
export type Hello = Precedence & { protocol: number; isReturning: boolean; client?: string };
/** Sent once the engine has recovered the ring. */
export type Welcome = Precedence & { storeId: string };

/** For a client, from an engine of another protocol version. */
export function incompatibleOwner(folder: string, ownerIs: 'an earlier' | 'a later'): PlainError {
  const remedy =
    ownerIs === 'an earlier'
      ? 'Stop the processes of the earlier release first.'
      : 'Upgrade Spillway here, or stop the processes of the later release first.';
  return {
    code: 'ERR_IN_USE',
    message: `${folder} is open in ${ownerIs} release of Spillway, which cannot share it with this one. ${remedy}`,
  };
}
