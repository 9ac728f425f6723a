import { randomBytes } from 'node:crypto';
import { queueMicrotask } from '../../base/clock.js';
import type { Message } from '../../base/message.js';
import { quote } from '../../base/text.js';
import type { Destination } from '../../destinations/contract.js';
import type { Undelivered } from '../../ipc/calls.js';
import type { BackgroundCall, EngineClient } from '../../ipc/client.js';
import { mapRecords, RecordMessage } from '../messages.js';
import type { Session } from '../session.js';
import type { Batch, Fill, Source, Status } from './source.js';

const SECOND_FORWARDER =
  'is already forwarded by this thread to another destination. A queue has one forwarder, so the new one gets nothing ' +
  'until that closes. To send to both, give each its own queue and push with store.fanOut([a, b]).';

type Forwarding = Readonly<{ queue: string; destination: object }>;
const newEpoch = (): string => randomBytes(12).toString('hex');
const destinationsOf = new WeakMap<Session, Map<string, Set<Forwarding>>>();

/** A forwarder's side of the protocol. Its epoch is random, so a copied folder never shares one with its original. */
export class QueueSource<T> implements Source<T> {
  readonly #client: EngineClient;
  readonly #caller: { queue: string; epoch: string; holder: number };
  readonly #onceOnly: boolean;
  readonly #sendEarly: boolean;
  readonly #ended: () => void;
  readonly willResign: () => void;
  #waiting: BackgroundCall<unknown> | undefined;
  #nextNumber = 1;
  #moveCount = 0;
  #status: Status | undefined;

  constructor(session: Session, queue: string, destination: Destination<T>, ended: () => void) {
    this.#client = session.client;
    this.#caller = { queue, epoch: newEpoch(), holder: session.producer.holder };
    this.#onceOnly = destination.onceOnly === true;
    this.#sendEarly = destination.sendEarly === true;
    this.#ended = ended;
    this.#client.onConnect.add(this.#retell);
    this.willResign = register(session, { queue, destination });
  }

  get isMoving(): boolean {
    return this.#moveCount > 0;
  }

  async claim(): Promise<boolean> {
    const isClaimed = (await this.#wait(this.#client.callInBackground('claim', { ...this.#caller }))) !== undefined;
    // The engine ignores the reports of a forwarder on standby.
    if (isClaimed) this.#retell();
    return isClaimed;
  }

  async take(fill: Fill, holding: readonly Batch<T>[], lazy: boolean): Promise<Batch<T> | undefined> {
    const request = {
      ...this.#caller,
      number: this.#nextNumber++,
      holding: holding.map(({ epoch, number }) => ({ epoch, number })),
      ...fill,
      onceOnly: this.#onceOnly,
      sendEarly: this.#sendEarly,
    };
    const reply = await this.#wait(this.#client.callInBackground('takeBatch', request, lazy));
    if (!reply) return undefined;
    const { records, ...batch } = reply;
    const messages = mapRecords(records, (region, offset) => new RecordMessage<T>(region, offset));
    return { ...batch, messages, hasProgress: false, inDoubt: batch.epoch !== this.#caller.epoch };
  }

  cancel(): void {
    this.#waiting?.cancel();
  }

  settle({ epoch, number }: Batch<T>, some?: readonly Message<T>[], undelivered?: Undelivered): Promise<unknown> {
    const tickets = some?.map(RecordMessage.ticketOf);
    const request = { queue: this.#caller.queue, batch: { epoch, number }, tickets, ...undelivered };
    const { result } = this.#client.callInBackground('settle', request, !undelivered);
    if (!undelivered) return result;
    this.#moveCount++;
    return result.then(() => this.#moveCount--);
  }

  rewind(keep: Batch<T> | undefined, resign = false): void {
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

  #wait<Result>(call: BackgroundCall<Result>): Promise<Result | undefined> {
    this.#waiting = call;
    return call.result;
  }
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
