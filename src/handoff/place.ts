/** Somewhere that outlives a disk: a flat set of objects, each of which is written once, whole. */
export interface Place {
  /** Names the place in errors. It holds no secret. */
  readonly description: string;
  /** The names of all objects, in any order. */
  list(signal: AbortSignal): Promise<string[]>;
  /** `undefined` if there is no such object. */
  read(name: string, signal: AbortSignal): Promise<Uint8Array | undefined>;
  /**
   * Resolves once the object is durable: with `true` if it holds these bytes, and with `false` if others were there first.
   * No reader ever sees a part of it.
   */
  create(name: string, bytes: Uint8Array, signal: AbortSignal): Promise<boolean>;
  /** Does nothing if there is no such object. */
  delete(name: string, signal: AbortSignal): Promise<void>;
}
