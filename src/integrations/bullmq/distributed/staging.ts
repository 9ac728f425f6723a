/**
 * A job's stay in the folder, from its push until Redis has it.
 *
 * Most pushes are stored as any other. Keys, results and children are Redis's to act on, so the options of a push that has
 * those go in a header, where the engine leaves them alone.
 */
import { wallMs } from '../../../base/clock.js';
import { ignoringErrors, SpillwayError } from '../../../base/errors.js';
import type { JobOptions, Message } from '../../../base/message.js';
import { checkOptions, checkValue, invalidOption, object, required, rule } from '../../../base/options.js';
import { encode, JSON_KIND } from '../../../client/codecs.js';
import type { Handle } from '../../../client/handle.js';
import type { StoredMessage } from '../../../client/messages.js';
import { pushChain } from '../../../client/push/chain.js';
import type { Pusher } from '../../../client/push/pusher.js';
import { tooLarge } from '../../../client/push/records.js';
import { checkAgainst } from '../../../client/push/schema.js';
import { type PushManyOptions, type PushOptions, toExtras } from '../../../client/push-options.js';
import { Queue } from '../../../client/queue.js';

import { childCountOf, childQueuesOf, type Member } from './families.js';
import { type Labels, labelsOfPush, shownLabelsOf } from './labels.js';
import { IN_A_FAMILY, IN_A_PUSH, refuseOptions } from './refusals.js';

/** The names of a child's queue in BullMQ and in the store. Throws if it cannot have children of this queue. */
export type ChildQueueOf = (call: string, queue: unknown) => Readonly<{ name: string; localName: string }>;

/** They are stored, so they must not change. The second marks a body that is a `Member`. */
const LABELS_HEADER = 'spillway-labels';
const FAMILY_HEADER = 'spillway-family';
const DEPTH_MAX = 100;
/** Less than any member takes, so that a family which is too large is found out before it fills the heap. */
const MEMBER_MIN_BYTES = 60;

const CHILDREN = rule('an array', Array.isArray);
const ANYTHING = rule('anything', () => true);
const CHILD_RULES = { queue: required(ANYTHING), value: ANYTHING, options: object };

export class Staging<T> {
  readonly local: Queue<T>;
  readonly #handle: Handle;
  readonly #bullName: string;
  readonly #childQueueOf: ChildQueueOf;

  constructor(local: Queue<T>, bullName: string, childQueueOf: ChildQueueOf) {
    this.local = local;
    this.#handle = Queue.handleOf(local as Queue);
    this.#bullName = bullName;
    this.#childQueueOf = childQueueOf;
  }

  push(value: T, options: PushOptions | undefined, throwIfFull: boolean): string | undefined {
    checkNotBytes(value);
    if (options?.children !== undefined) return this.#pushFamily(value, options, throwIfFull);
    const stored = options && storedOptionsOf('push', options);
    return throwIfFull ? this.local.push(value, stored) : this.local.tryPush(value, stored);
  }

  pushMany(values: readonly T[], options: PushManyOptions<T> | undefined): string[] {
    if (Array.isArray(values)) values.forEach(checkNotBytes);
    const convert = (given?: PushOptions): PushOptions | undefined => given && storedOptionsOf('pushMany', given);
    if (typeof options === 'function')
      return this.local.pushMany(values, (value, index) => convert(options(value, index)));
    // One key for many values goes in as it is, for the local queue to refuse.
    return this.local.pushMany(
      values,
      options?.dedupeKey !== undefined && values.length > 1 ? options : convert(options),
    );
  }

  /** The pushes with that key that are still here, from any process. It looks the way that they move, so as to miss none. */
  async idsWithKey(key: string): Promise<string[]> {
    const ids: string[] = [];
    for (const state of ['delayed', 'waiting'] as const) {
      for await (const page of this.local.pages({ state, maxDataBytes: 0 })) {
        for (const message of page)
          if (ignoringErrors(() => labelsOfMessage(message, message).dedupeKey) === key) ids.push(message.id);
      }
    }
    return ids;
  }

  #pushFamily(value: T, options: PushOptions, throwIfFull: boolean): string | undefined {
    const nowMs = wallMs();
    const handle = this.#handle;
    let sizeBytes = 0;
    const memberOf = (names: ReturnType<ChildQueueOf>, value: unknown, given: PushOptions, depth: number): Member => {
      if (depth > DEPTH_MAX) throw invalidOption(`push: children can be at most ${DEPTH_MAX} levels deep.`);
      refuseOptions('push', given, IN_A_FAMILY);
      const { children: list = [], ...own } = given;
      checkValue('push', 'children', list, CHILDREN);
      const schema = handle.schemas?.get(names.localName);
      if (schema) checkAgainst(schema, names.localName, value);
      const json = toJobJson(value);
      const labels = labelsOfPush('push', own, nowMs);
      sizeBytes += json.length + MEMBER_MIN_BYTES;
      if (sizeBytes > handle.maxMessageBytes)
        throw tooLarge(`A distributed family is one message, and maxMessageBytes is ${handle.maxMessageBytes}`);
      const children = Array.from(list, (child) => {
        checkOptions('push: a child', child, CHILD_RULES);
        return memberOf(this.#childQueueOf('push', child.queue), child.value, child.options ?? {}, depth + 1);
      });
      return { queue: names.name, json, labels: { ...labels, childQueues: childQueuesOf(children) }, children };
    };
    const root = memberOf({ name: this.#bullName, localName: this.local.name }, value, options, 0);
    const extras = toExtras({ headers: { [FAMILY_HEADER]: true } }, nowMs);
    // Past `push`, whose schema is for the parent's value and not for this body.
    const encoded = { kinds: [JSON_KIND], bodies: [JSON.stringify(root)], extras: [extras], nowMs };
    return pushChain(handle, [(Queue.pusherOf(this.local) as Pusher).queue], encoded, throwIfFull)?.[0];
  }
}

export function toJobJson(value: unknown): string {
  checkNotBytes(value);
  return encode(JSON_KIND, value) as string;
}

function checkNotBytes(value: unknown): void {
  if (!ArrayBuffer.isView(value)) return;
  throw new SpillwayError('ERR_ENCODE', "Bytes are not available on a distributed queue: BullMQ's jobs are JSON.");
}

function storedOptionsOf(call: string, options: PushOptions): PushOptions {
  refuseOptions(call, options, IN_A_PUSH);
  const { dedupeKey, keepResultsMs, headers, priority, ttlMs } = options;
  if ((dedupeKey ?? keepResultsMs ?? headers?.[LABELS_HEADER] ?? headers?.[FAMILY_HEADER]) === undefined)
    return options;
  const stored: PushOptions = { headers: { [LABELS_HEADER]: JSON.stringify(labelsOfPush(call, options, wallMs())) } };
  if (ttlMs !== undefined) stored.ttlMs = ttlMs;
  // A priority would let a later push with the same key overtake this one.
  if (priority !== undefined && dedupeKey === undefined) stored.priority = priority;
  return stored;
}

export function familyOf(message: Message): Member | undefined {
  return message.headers?.[FAMILY_HEADER] ? (message.data as Member) : undefined;
}

/** `stored` has the options that a `Message` does not show. */
export function labelsOfMessage(message: Message, stored: JobOptions): Labels {
  const { name, headers, priority, enqueuedAt, dueAt, expiresAt } = message;
  const json = headers?.[LABELS_HEADER];
  if (json !== undefined) return JSON.parse(json as string);
  const { dedupeKey, dedupeMs, replace, maxAttempts, keepResultsMs, schedule } = stored;
  return {
    enqueuedAt,
    dueAt: dueAt > enqueuedAt ? dueAt : undefined,
    priority: priority || undefined,
    ...{ expiresAt, name, headers, dedupeKey, dedupeMs, replace, maxAttempts, keepResultsMs, schedule },
  };
}

/** A message of the folder as the job that it stands for. One that a forwarder holds has not started. */
export function showStaged<T>(message: StoredMessage<T>): StoredMessage<T> {
  const family = familyOf(message);
  const labels = family?.labels ?? ignoringErrors(() => labelsOfMessage(message, message));
  if (!labels) return message;
  const { childQueues, dueAt = 0 } = labels;
  const isDelayed = dueAt > wallMs() && !childQueues;
  return {
    ...message,
    ...shownLabelsOf(labels),
    ...(family && { data: JSON.parse(family.json), bytes: Buffer.from(family.json) }),
    ...(childQueues && { children: { total: childCountOf(labels), completed: 0, dead: 0, gone: 0 } }),
    state: message.state === 'dead' ? 'dead' : isDelayed ? 'delayed' : 'waiting',
  };
}
