import { randomBytes } from 'node:crypto';
import { queueMicrotask } from '../../base/clock.js';
import type { Message } from '../../base/message.js';
import { quote } from '../../base/text.js';
import type { Destination } from '../../destinations/contract.js';
import type { Undelivered } from '../../ipc/calls.js';
import type { BackgroundCall, EngineClient } from '../../ipc/client.js';
import { RecordMessage } from '../messages.js';
import type { Session } from '../session.js';
import { DirectBatches } from './direct-batches.js';
import type { Batch, Fill, Source, Status } from './source.js';
import { TakenBatch } from './taken-batch.js';

const SECOND_FORWARDER =
  'is already forwarded by this thread to another destination. A queue has one forwarder, so the new one gets nothing ' +
  'until that closes. To send to both, give each its own queue and push with store.fanOut([a, b]).';

/** `batch` is the engine's answer. */
type Asked<T> = {
  readonly call: BackgroundCall<unknown>;
  readonly fill: Fill;
  readonly mayTap: boolean;
  batch?: Batch<T>;
};
type Forwarding = Readonly<{ queue: string; destination: object }>;
const SETTLED = Promise.resolve();
const newEpoch = (): string => randomBytes(12).toString('hex');
const destinationsOf = new WeakMap<Session, Map<string, Set<Forwarding>>>();

/** A forwarder's side of the protocol. Its epoch is random, so a copied folder never shares one with its original. */
export class QueueSource<T> implements Source<T> {
  readonly #client: EngineClient;
  readonly #caller: { queue: string; epoch: string; tapEpoch: string; holder: number };
  readonly #destination: Destination<T>;
  readonly #onceOnly: boolean;
  readonly #sendEarly: boolean;
  readonly #ended: () => void;
  readonly willResign: () => void;
  readonly #direct: DirectBatches<T>;
  #claiming: BackgroundCall<unknown> | undefined;
  /** The call for a batch. While the tap gives them, it goes on waiting from one `take` to the next. */
  #asked: Asked<T> | undefined;
  /** The `take` that waits. */
  #taker: Readonly<{ fill: Fill; resolve(batch: Batch<T> | undefined): void }> | undefined;
  #nextNumber = 1;
  #moveCount = 0;
  #status: Status | undefined;

  constructor(session: Session, queue: string, destination: Destination<T>, ended: () => void) {
    this.#client = session.client;
    this.#caller = { queue, epoch: newEpoch(), tapEpoch: newEpoch(), holder: session.producer.holder };
    this.#destination = destination;
    this.#onceOnly = destination.onceOnly === true;
    this.#sendEarly = destination.sendEarly === true;
    this.#ended = ended;
    this.#direct = new DirectBatches(session, queue, this.#serve);
    this.#client.onConnect.add(this.#retell);
    this.willResign = register(session, { queue, destination });
  }

  get isMoving(): boolean {
    return this.#moveCount > 0;
  }

  async claim(): Promise<boolean> {
    this.#claiming = this.#client.callInBackground('claim', { ...this.#caller });
    const isClaimed = (await this.#claiming.result) !== undefined;
    // The engine ignores the reports of a forwarder on standby.
    if (isClaimed) this.#retell();
    return isClaimed;
  }

  take(fill: Fill, holding: readonly Batch<T>[], lazy: boolean): Promise<Batch<T> | undefined> {
    const asked = this.#asked;
    if (
      !asked?.mayTap ||
      !mayTap(fill) ||
      fill.count !== asked.fill.count ||
      fill.recordBytes < asked.fill.recordBytes
    ) {
      asked?.call.cancel();
      this.#ask(fill, holding, lazy);
    }
    return new Promise((resolve) => {
      this.#taker = { fill, resolve };
      this.#serve();
    });
  }

  cancel(): void {
    this.#claiming?.cancel();
    this.#asked?.call.cancel();
    this.#asked = undefined;
    this.#taker?.resolve(undefined);
    this.#taker = undefined;
  }

  settle(batch: Batch<T>, some?: readonly Message<T>[], undelivered?: Undelivered): Promise<unknown> {
    if (this.#direct.settle(batch, !some && !undelivered)) {
      this.#serve();
      return SETTLED;
    }
    if (!some && batch instanceof TakenBatch) batch.deliveredTo(this.#destination);
    const { epoch, number } = batch;
    const tickets = some?.map(RecordMessage.ticketOf);
    const request = { queue: this.#caller.queue, batch: { epoch, number }, tickets, ...undelivered };
    const { result } = this.#client.callInBackground('settle', request, !undelivered);
    if (!undelivered) return result;
    this.#moveCount++;
    return result.then(() => this.#moveCount--);
  }

  rewind(keep: Batch<T> | undefined, resign = false): void {
    this.#direct.leave();
    // A batch from the tap is kept by leaving its epoch, which makes it like an earlier forwarder's.
    if (keep?.epoch === this.#caller.tapEpoch) this.#caller.tapEpoch = newEpoch();
    const number = keep?.epoch === this.#caller.epoch ? keep.number : undefined;
    this.#client.callInBackground('rewind', { ...this.#caller, keep: number, resign });
  }

  leaveInDoubt(batch: Batch<T>): boolean {
    if (batch.epoch !== this.#caller.epoch) return false;
    this.rewind(batch, true);
    this.#caller.epoch = newEpoch();
    return true;
  }

  report(status: Status, event?: 'down' | 'blocked' | 'up'): void {
    this.#status = status;
    this.#client.callInBackground('report', { ...this.#caller, ...status, event });
  }

  async drained(signal: AbortSignal): Promise<void> {
    await this.#client.call('empty', { queue: this.#caller.queue, delayedToo: this.#sendEarly }, signal);
  }

  async resign(keep: Batch<T> | undefined): Promise<void> {
    this.#client.onConnect.delete(this.#retell);
    this.cancel();
    this.rewind(keep, true);
    await this.#client.settled();
    this.#ended();
  }

  readonly #retell = (): void => {
    if (this.#status) this.report(this.#status);
  };

  #ask(fill: Fill, holding: readonly Batch<T>[], lazy: boolean): void {
    // With a spread first, V8 would make a new hidden class for each batch.
    const request = {
      number: this.#nextNumber++,
      ...this.#caller,
      holding: holding.map(({ epoch, number }) => ({ epoch, number })),
      ...fill,
      onceOnly: this.#onceOnly,
      sendEarly: this.#sendEarly,
      keepsKeys: this.#destination.keepsKeys === true,
      mayTap: mayTap(fill),
    };
    const call = this.#client.callInBackground('takeBatch', request, lazy, this.#direct.tap.wake);
    const asked: Asked<T> = { call, fill, mayTap: request.mayTap };
    this.#asked = asked;
    call.result.then((reply) => {
      if (this.#asked !== asked) return;
      if (!reply) return this.cancel();
      asked.batch = new TakenBatch(reply, reply.epoch !== this.#caller.epoch);
      this.#serve();
    });
  }

  /** Gives the `take` that waits the engine's batch, or else one from the tap. */
  readonly #serve = (): void => {
    const taker = this.#taker;
    const asked = this.#asked;
    if (!taker || !asked) return;
    const batch = asked.batch ?? (asked.mayTap ? this.#direct.take(taker.fill, this.#caller.tapEpoch) : undefined);
    if (!batch) return;
    if (asked.batch) this.#asked = undefined;
    this.#taker = undefined;
    taker.resolve(batch);
  };
}

/** Lingering, repeating a batch and passing over refused messages all need the store. */
function mayTap({ lingerMs, isRepeat, except, exceptEpochs }: Fill): boolean {
  return lingerMs === 0 && !isRepeat && !except && !exceptEpochs;
}

/** Reports a rival on this thread. The result takes the forwarding off the list. */
function register(session: Session, forwarding: Forwarding): () => void {
  const { queue, destination } = forwarding;
  const queues = destinationsOf.get(session) ?? new Map<string, Set<Forwarding>>();
  const all = queues.get(queue) ?? new Set();
  if ([...all].some((other) => other.destination !== destination)) {
    const message = `The queue ${quote(queue)} ${SECOND_FORWARDER}`;
    // Later, so that a listener added right after `forward` hears it.
    queueMicrotask(() => session.events.dispatch({ event: 'error', detail: { code: 'ERR_QUEUE_MODE', message } }));
  }
  destinationsOf.set(session, queues.set(queue, all.add(forwarding)));
  return () => all.delete(forwarding) && all.size === 0 && queues.delete(queue);
}
