import { SpillwayError } from '../base/errors.js';
import type { CallName, Reply, Request } from '../ipc/calls.js';
import { closedError } from '../ipc/errors.js';
import type { Schema } from './push/schema.js';
import type { Target } from './push/target.js';
import type { Session } from './session.js';

/** A consumer or a forwarder, as a closing store sees it. */
export interface Reader {
  /** With no time limit, it uses its own default. */
  finish(timeoutMs: number | undefined): Promise<void>;
  /** Lets closing go on without the handlers of `jobs`. False if none is its own. */
  except?(jobs: readonly object[]): boolean;
  /** Resolves when it is closing and runs no handlers but the excepted. */
  readonly othersEnded?: Promise<void>;
}

/** What one `open` shares with its queues: its own limits and lifetime, over the thread's session. */
export class Handle {
  readonly session: Session;
  readonly maxMessageBytes: number;
  readonly maxWaitMs: number;
  readonly readers = new Set<Reader>();
  /** The largest body that may take the fast path. Below zero once closed, so that the path needs no other check. */
  fastMaxBytes: number;
  /** The size of the last push, if the store had no room for it. */
  refusedBytes = 0;
  /** By queue name. Absent until there is one, so that other stores' pushes look nothing up. */
  schemas: Map<string, Schema> | undefined;
  isClosing = false;
  /** Set by the store: one of its queues, given as itself or by its name. */
  targetOf!: (call: string, queue: unknown) => Target;

  constructor(session: Session, maxMessageBytes: number, maxWaitMs: number) {
    this.session = session;
    this.maxMessageBytes = maxMessageBytes;
    this.maxWaitMs = maxWaitMs;
    this.fastMaxBytes = maxMessageBytes;
  }

  get isClosed(): boolean {
    return this.fastMaxBytes < 0;
  }

  setClosed(): void {
    this.fastMaxBytes = -1;
  }

  call<Name extends CallName>(name: Name, request: Request<Name>, signal?: AbortSignal): Promise<Reply<Name>> {
    return this.isClosed ? Promise.reject(closedError()) : this.session.client.call(name, request, signal, this);
  }

  /** Starts a reader, which keeps the process alive until it calls the function that it is given. */
  addReader<Started extends Reader>(
    queue: string,
    role: 'consumer' | 'forwarder',
    start: (ended: () => void) => Started,
  ): Started {
    if (this.isClosing) throw closedError();
    const { readers, client } = this.session;
    const step = role === 'consumer' ? 1 : -1;
    if ((readers.get(queue) ?? 0) * step < 0) {
      throw new SpillwayError(
        'ERR_QUEUE_MODE',
        `The queue ${JSON.stringify(queue)} cannot be both consumed and forwarded. Close one first, or use two queues.`,
      );
    }
    const reader = start(() => {
      this.readers.delete(reader);
      if (readers.get(queue) === step) readers.delete(queue);
      else readers.set(queue, (readers.get(queue) ?? 0) - step);
      client.release();
    });
    this.readers.add(reader);
    readers.set(queue, (readers.get(queue) ?? 0) + step);
    client.retain();
    return reader;
  }
}
