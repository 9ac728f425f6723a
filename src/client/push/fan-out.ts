import { wallMs } from '../../base/clock.js';
import { invalidOption } from '../../base/options.js';
import type { Kind } from '../../ring/envelope.js';
import { encode } from '../codecs.js';
import type { Handle } from '../handle.js';
import { type ChildlessOptions, type PushManyOptions, toExtras } from '../push-options.js';
import { pushChain } from './chain.js';
import { encodeAll } from './collect.js';
import type { DeclaredQueue } from './declared-queue.js';
import type { Pusher } from './pusher.js';
import { kindOf } from './records.js';

/** Pushes one copy to each of several queues, all or nothing. Each copy has an id of its own. */
export class FanOut<T = unknown> {
  readonly #handle: Handle;
  readonly #queues: readonly DeclaredQueue[];
  readonly #kind: Kind;

  /** @internal Use `store.fanOut`. */
  constructor(handle: Handle, pushers: readonly Pusher[]) {
    this.#handle = handle;
    this.#queues = pushers.map(({ queue }) => queue);
    this.#kind = pushers[0].kind;
    if (pushers.some((pusher) => pusher.handle.session !== handle.session)) {
      throw invalidOption('fanOut: every queue must belong to this store.');
    }
    if (pushers.some(({ kind }) => kind !== this.#kind)) {
      throw invalidOption('fanOut: the queues must have the same codec, since a value is encoded once.');
    }
    if (new Set(this.#queues.map(({ name }) => name)).size < pushers.length) {
      throw invalidOption('fanOut: a queue is given twice.');
    }
  }

  /** Returns the ids in the order of the queues. If it throws, nothing was stored. */
  push(value: T, options?: ChildlessOptions): string[] {
    return this.#pushOne(value, options, true) as string[];
  }

  /** Like `push`, but never waits, and returns `undefined` where any of the queues has no room. */
  tryPush(value: T, options?: ChildlessOptions): string[] | undefined {
    return this.#pushOne(value, options, false);
  }

  /** Returns, for each value, what `push` would. */
  pushMany(values: readonly T[], options?: PushManyOptions<T>): string[][] {
    const encoded = encodeAll(this.#handle, this.#queues, this.#kind, values, options);
    const ids = pushChain(this.#handle, this.#queues, encoded, true) as string[];
    return encoded.bodies.map((_, index, { length }) => this.#queues.map((_, place) => ids[place * length + index]));
  }

  #pushOne(value: T, options: ChildlessOptions | undefined, throwIfFull: boolean): string[] | undefined {
    for (const queue of this.#queues) queue.check(value);
    const kind = kindOf(value, this.#kind);
    const bodies = [encode(kind, value)];
    const nowMs = wallMs();
    const extras = [options === undefined ? undefined : toExtras(options, nowMs)];
    return pushChain(this.#handle, this.#queues, { kinds: [kind], bodies, extras, nowMs }, throwIfFull);
  }
}
