/** One message with all of its descendants, as a chain in which each parent comes before its children. */
import { wallMs } from '../../base/clock.js';
import { type Birth, CHILDREN_MAX } from '../../base/family.js';
import { checkOptions, checkValue, invalidOption, object, required, rule } from '../../base/options.js';
import { aligned, type Region } from '../../base/region.js';
import { quote } from '../../base/text.js';
import { closedError } from '../../ipc/errors.js';
import { type Extras, type Kind, writeEnvelope } from '../../ring/envelope.js';
import type { Chain } from '../../ring/producer.js';
import { encode } from '../codecs.js';
import type { Handle } from '../handle.js';
import { type Child, type PushOptions, toExtras } from '../push-options.js';
import { checkLoad, type Load } from './chain.js';
import { heldBody, kindOf, lengthOf } from './records.js';
import type { Target, TargetQueue } from './target.js';

const DEPTH_MAX = 100;
/** All of them change in one commit. */
const QUEUES_MAX = 1000;
const ANYTHING = rule('anything', () => true);
const CHILD_RULES = { queue: required(ANYTHING), value: ANYTHING, options: object };
const CHILDREN = rule(
  `an array of at most ${CHILDREN_MAX} children`,
  (value) => Array.isArray(value) && value.length <= CHILDREN_MAX,
);

/** What one or more pushes add to each queue. It throws as soon as they could never be stored together. */
export class Loads {
  readonly #handle: Handle;
  readonly #byKey = new Map<number, { -readonly [Field in keyof Load]: Load[Field] }>();
  readonly #total = { count: 0, sizeBytes: 0 };
  /** 0 until the limits have been looked at. */
  #limitBytes = 0;

  constructor(handle: Handle) {
    this.#handle = handle;
  }

  get sizeBytes(): number {
    return this.#total.sizeBytes;
  }

  get all(): Load[] {
    return [...this.#byKey.values()];
  }

  /** If it throws, it has changed nothing. */
  addAll(loads: readonly Load[], call: string): void {
    const total = { ...this.#total };
    const sums = loads.map(({ queue, count, sizeBytes, delayedBytes }) => {
      const old = this.#byKey.get(queue.key) ?? { count: 0, sizeBytes: 0, delayedBytes: 0 };
      total.count += count;
      total.sizeBytes += sizeBytes;
      return {
        queue,
        count: old.count + count,
        sizeBytes: old.sizeBytes + sizeBytes,
        delayedBytes: old.delayedBytes + delayedBytes,
      };
    });
    checkQueueCount(this.#byKey.size + loads.filter(({ queue }) => !this.#byKey.has(queue.key)).length, call);
    for (const sum of sums) checkLoad(this.#handle.session.limiter, sum, total);
    for (const sum of sums) this.#byKey.set(sum.queue.key, sum);
    Object.assign(this.#total, total);
  }

  /** Quicker, for one record. It leaves a queue's own limit to whoever stores them. */
  add(queue: TargetQueue, sizeBytes: number, isDelayed: boolean, call: string): void {
    const load = this.#byKey.get(queue.key) ?? { queue, count: 0, sizeBytes: 0, delayedBytes: 0 };
    if (load.count++ === 0) checkQueueCount(this.#byKey.set(queue.key, load).size, call);
    load.sizeBytes += sizeBytes;
    if (isDelayed) load.delayedBytes += sizeBytes;
    this.#total.count++;
    this.#total.sizeBytes += sizeBytes;
    if (this.sizeBytes > this.#limitBytes)
      this.#limitBytes = checkLoad(this.#handle.session.limiter, load, this.#total);
  }
}

function checkQueueCount(count: number, call: string): void {
  if (count > QUEUES_MAX)
    throw invalidOption(`${call}: what is stored in one step may go to ${QUEUES_MAX} queues at most.`);
}

export class Tree implements Chain {
  readonly lengths: number[] = [];
  readonly loads: Loads;
  readonly #handle: Handle;
  readonly #nowMs = wallMs();
  readonly #queueKeys: number[] = [];
  readonly #kinds: Kind[] = [];
  readonly #bodies: (string | Uint8Array)[] = [];
  readonly #extras: (Extras | undefined)[] = [];
  /** Of the message that is being added. */
  readonly #ancestors: (readonly [queueKey: number, group: string | undefined])[] = [];

  constructor(handle: Handle, call: string, target: Target, value: unknown, options: PushOptions | undefined) {
    this.#handle = handle;
    this.loads = new Loads(handle);
    if (options !== undefined) checkValue(call, 'options', options, object);
    if (!handle.isClosed) this.#add(call, target, value, options ?? {}, undefined);
    // Again, since encoding runs the user's code.
    if (handle.isClosed) throw closedError();
  }

  fill(index: number, region: Region, offset: number): void {
    const [kind, extras, body] = [this.#kinds[index], this.#extras[index], this.#bodies[index]];
    writeEnvelope(region, offset, this.#queueKeys[index], this.#nowMs, kind, extras, body);
  }

  #add(call: string, { queue, kind: codec }: Target, value: unknown, given: PushOptions, childOf?: Birth): void {
    const { children } = given;
    if (children !== undefined) checkValue(call, 'children', children, CHILDREN);
    const total = children?.length ?? 0;
    const parentOf = total > 0 ? ([this.#handle.session.nextFamily(), total] as const) : undefined;
    const options = children && total === 0 ? { ...given, children: undefined } : given;
    const extras = toExtras(options, this.#nowMs, call, undefined, (childOf ?? parentOf) && { childOf, parentOf });
    const { group } = options;
    if (group !== undefined && this.#ancestors.some(([key, its]) => key === queue.key && its === group)) {
      throw invalidOption(
        `${call}: it has the queue and the group ${quote(group)} of a job above it, so each would wait for the other.`,
      );
    }
    queue.check(value);
    const kind = kindOf(value, codec);
    const body = heldBody(encode(kind, value), this.loads.sizeBytes);
    const length = lengthOf(body, extras, this.#handle.maxMessageBytes);
    this.loads.add(queue, aligned(length), !!extras?.dueAt, call);
    this.lengths.push(length);
    this.#queueKeys.push(queue.key);
    this.#kinds.push(kind);
    this.#bodies.push(body);
    this.#extras.push(extras);
    if (!parentOf) return;
    if (this.#ancestors.push([queue.key, group]) > DEPTH_MAX)
      throw invalidOption(`${call.split(',')[0]}: children may be nested ${DEPTH_MAX} deep at most.`);
    for (let index = 0; index < total; index++)
      this.#addChild(`${call}, child ${index}`, (children as Child[])[index], [parentOf[0], index, total]);
    this.#ancestors.pop();
  }

  #addChild(call: string, child: Child, birth: Birth): void {
    checkValue(call, 'it', child, object);
    checkOptions(call, child, CHILD_RULES);
    this.#add(call, this.#handle.targetOf(call, child.queue), child.value, child.options ?? {}, birth);
  }
}
