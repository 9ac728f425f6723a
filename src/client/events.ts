import type { EventEmitter } from 'node:events';
import { hostname } from 'node:os';
import { fromPlainError, type SpillwayError } from '../base/errors.js';
import type { EngineEvents } from '../base/stats.js';
import { quote } from '../base/text.js';
import type { EngineEvent } from '../ipc/calls.js';
import type { EventFrame, Subscription } from '../ipc/frames.js';

export type StoreEvents = { [Name in keyof EngineEvents]: [EngineEvents[Name]] } & { error: [SpillwayError] };

/** The same kind of trouble on the same queue is a warning no more often than this. */
const WARN_EVERY_MS = 10_000;
const REMEMBERED_MAX = 10_000;

/** Passes events to the stores that listen for them. Trouble that no thread listens for is one process warning. */
export class EventDispatcher {
  onChange: () => void = () => {};
  /** Only stores with a listener, so that one left behind by a hot reload can be collected. */
  readonly #listeners = new Set<EventEmitter>();
  readonly #warnedAtMs = new Map<string, number>();
  #early: EventFrame[] | undefined = [];

  /** Events are held until the caller of `open` has had its turn to listen. */
  start(): void {
    setImmediate(() => {
      const early = this.#early ?? [];
      this.#early = undefined;
      for (const event of early) this.dispatch(event);
    });
  }

  /** Follows a store's listeners until the result is called. */
  watch(store: EventEmitter): () => void {
    const changed = (): void => {
      this.#listeners.add(store);
      queueMicrotask(this.onChange); // 'newListener' comes before the listener is there.
    };
    store.on('removeListener', changed).on('newListener', changed);
    return () => {
      store.off('removeListener', changed).off('newListener', changed);
      this.#listeners.delete(store);
      this.onChange();
    };
  }

  subscription(): Subscription {
    const names = [...this.#listeners].flatMap((store) => store.eventNames().map(String));
    // With the host name, since containers share pids.
    return { process: `${hostname()}:${process.pid}`, listens: [...new Set(names)] };
  }

  dispatch(news: EventFrame): void {
    if (this.#early) {
      this.#early.push(news);
      return;
    }
    const heard = [...this.#listeners].filter((store) => store.listenerCount(news.event) > 0);
    const detail = news.event === 'error' ? fromPlainError(news.detail) : news.detail;
    // A listener that throws must not take the frames behind this one with it.
    for (const store of heard)
      queueMicrotask(() => store.listenerCount(news.event) > 0 && store.emit(news.event, detail));
    if (heard.length === 0 && !news.isCovered) this.#warn(news);
  }

  #warn(news: EngineEvent): void {
    const text = describe(news);
    const topic = news.event === 'error' ? text : `${news.event} ${'queue' in news.detail ? news.detail.queue : ''}`;
    if (!text || performance.now() - (this.#warnedAtMs.get(topic) ?? -Infinity) < WARN_EVERY_MS) return;
    if (this.#warnedAtMs.size >= REMEMBERED_MAX) this.#warnedAtMs.clear();
    this.#warnedAtMs.set(topic, performance.now());
    process.emitWarning(`${text} (Listen for the store's '${news.event}' event to handle this.)`, {
      type: 'SpillwayWarning',
      code: news.event === 'error' ? news.detail.code : `SPILLWAY_${news.event.toUpperCase()}`,
    });
  }
}

/** Empty for news that is no trouble. Users' text is quoted, which also escapes it for the terminal. */
function describe({ event, detail }: EngineEvent): string {
  if (event === 'error') return detail.message;
  if (event === 'pressure') return `The store is ${Math.round(detail.usageRatio * 100)}% full.`;
  const queue = quote(detail.queue);
  if (event === 'down')
    return `The destination of ${queue} is unreachable; messages are kept: ${quote(detail.reason)}.`;
  if (event === 'blocked') return `The destination of ${queue} is blocked; messages are kept: ${quote(detail.reason)}.`;
  if (event === 'dead') return `A message of ${queue} became a dead letter: ${quote(detail.reason)}.`;
  if (event === 'drop' && detail.reason !== 'purged') return `${queue} dropped ${detail.count} (${detail.reason}).`;
  return '';
}
