import { keepsNoMessage } from '../../base/in-place.js';
import type { Message } from '../../base/message.js';
import type { Destination } from '../../destinations/contract.js';
import type { Reply } from '../../ipc/calls.js';
import { RecordMessage } from '../messages.js';
import type { Batch } from './source.js';

/** A batch from the engine. Its messages are made when they are first needed, so one that is read ahead takes less memory. */
export class TakenBatch<T> implements Batch<T> {
  readonly epoch: string;
  readonly number: number;
  readonly more: boolean;
  readonly buriedInARow: number;
  readonly sizeBytes: number;
  inDoubt: boolean;
  hasProgress = false;
  readonly #records: Uint8Array;
  #messages: readonly Message<T>[] | undefined;

  constructor(reply: Reply<'takeBatch'>, inDoubt: boolean) {
    ({ epoch: this.epoch, number: this.number, more: this.more, buriedInARow: this.buriedInARow } = reply);
    this.inDoubt = inDoubt;
    this.sizeBytes = reply.records.length;
    this.#records = reply.records;
  }

  get messages(): readonly Message<T>[] {
    this.#messages ??= RecordMessage.allIn<T>(this.#records);
    return this.#messages;
  }

  set messages(messages: readonly Message<T>[]) {
    this.#messages = messages;
  }

  /** All of it has been sent, so the next batch may have its memory. It must not be prepared or read again. */
  deliveredTo({ send, prepare }: Destination<T>): void {
    if (this.more && keepsNoMessage.has(send) && keepsNoMessage.has(prepare ?? send))
      RecordMessage.giveBack(this.messages);
  }
}
