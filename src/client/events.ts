import { type EventEmitter, errorMonitor } from 'node:events';
import { hostname } from 'node:os';
import { performance, queueMicrotask, setImmediate } from '../base/clock.js';
import { fromPlainError, type SpillwayError } from '../base/errors.js';
import { invalidOption } from '../base/options.js';
import type { EngineEvents } from '../base/stats.js';
import { quote } from '../base/text.js';
import { captureContext, type InContext } from '../base/user-code.js';
import type { EngineEvent } from '../ipc/calls.js';
import type { EventFrame, Subscription } from '../ipc/frames.js';
import type { SentEvent } from '../ipc/server.js';
import { isHeardByMain, publishMainListeners } from './main-listeners.js';

export type StoreEvents = { [Name in keyof EngineEvents]: [EngineEvents[Name]] } & { error: [SpillwayError] };

const EVENTS: Record<keyof StoreEvents, 0> = { down: 0, blocked: 0, up: 0, drop: 0, dead: 0, pressure: 0, error: 0 };

/** A listener for an event that does not exist would wait for ever. */
export function checkEventName(name: string | symbol): void {
  if (typeof name === 'symbol' || name === 'newListener' || name === 'removeListener') return;
  if (Object.hasOwn(EVENTS, name)) return;
  throw invalidOption(`on: unknown event ${quote(String(name))}. The events are ${Object.keys(EVENTS).join(', ')}.`);
}

/** The same kind of trouble on the same queue is a warning no more often than this. */
const WARN_EVERY_MS = 10_000;
/** Of one kind in that time, however many queues have it. */
const WARNINGS_MAX = 10;

/** Passes events to the stores that listen for them. Trouble that no thread listens for is one process warning. */
export class EventDispatcher {
  onChange: () => void = () => {};
  /** For consumers, of a running job that was cancelled. */
  readonly onRevoked = new Set<(cell: number, serial: number) => void>();
  /** Only stores with a listener, so that one left behind by a hot reload can be collected. */
  readonly #listeners = new Map<EventEmitter, InContext>();
  #recentWarnings: { kind: string; topic: string; atMs: number }[] = [];
  #held: EventFrame[] | undefined = [];
  #folder = '';
  #unpublish: () => void = () => {};

  /** Events are held until the caller of `open` has had its turn to listen. */
  start(): void {
    setImmediate(() => {
      const held = this.#held ?? [];
      this.#held = undefined;
      for (const event of held) this.dispatch(event);
    });
  }

  /** Follows a store's listeners until the result is called. They run in the async context of this call. */
  watch(store: EventEmitter): () => void {
    const inContext = captureContext();
    this.#folder = (store as EventEmitter & { path: string }).path;
    const changed = (): void => {
      this.#listeners.set(store, inContext);
      queueMicrotask(() => this.#publish()); // 'newListener' comes before the listener is there.
    };
    store.on('removeListener', changed).on('newListener', changed);
    return () => {
      store.off('removeListener', changed).off('newListener', changed);
      this.#listeners.delete(store);
      this.#publish();
    };
  }

  subscription(): Subscription {
    const names = [...this.#listeners.keys()].flatMap((store) => store.eventNames().map(String));
    return { process: processName(), listens: Object.keys(EVENTS).filter((event) => names.includes(event)) };
  }

  dispatch(frame: EventFrame): void {
    if (frame.event === 'revoked') {
      for (const listener of this.onRevoked) listener(frame.detail.cell, frame.detail.serial);
      return;
    }
    if (this.#held) {
      this.#held.push(frame);
      return;
    }
    const heard = [...this.#listeners].filter(([store]) => store.listenerCount(frame.event) > 0);
    const detail = frame.event === 'error' ? fromPlainError(frame.detail) : frame.detail;
    // A listener that throws must not take the frames behind this one with it.
    for (const [store, inContext] of heard) queueMicrotask(() => emit(store, frame.event, detail, inContext));
    if (heard.length === 0 && !this.#isCovered(frame)) this.#warn(frame);
  }

  #publish(): void {
    const unpublishOld = this.#unpublish;
    this.#unpublish = publishMainListeners(this.#folder, this.subscription().listens);
    unpublishOld();
    this.onChange();
  }

  /** Whether another thread of this process hears the event, or warns of it. */
  #isCovered({ event, isCovered, coveredIn }: SentEvent): boolean {
    // An error that this thread found by itself has reached no other.
    if (isCovered === undefined) return false;
    return isCovered || !!coveredIn?.includes(processName()) || isHeardByMain(this.#folder, event);
  }

  #warn(frame: EngineEvent): void {
    const text = describe(frame);
    if (!text) return;
    const kind = frame.event === 'error' ? frame.detail.code : `SPILLWAY_${frame.event.toUpperCase()}`;
    const topic = frame.event === 'error' ? text : 'queue' in frame.detail ? frame.detail.queue : '';
    const atMs = performance.now();
    this.#recentWarnings = this.#recentWarnings.filter((warning) => atMs - warning.atMs < WARN_EVERY_MS);
    const alike = this.#recentWarnings.filter((warning) => warning.kind === kind);
    if (alike.length >= WARNINGS_MAX || alike.some((warning) => warning.topic === topic)) return;
    this.#recentWarnings.push({ kind, topic, atMs });
    process.emitWarning(`${text} (Listen for the store's '${frame.event}' event to handle this.)`, {
      type: 'SpillwayWarning',
      code: kind,
    });
  }
}

/** With the host name, since containers share pids. */
function processName(): string {
  return `${hostname()}:${process.pid}`;
}

/** As `store.emit` does, except that no listener sees what another has done to its async context. */
function emit(store: EventEmitter, event: string, detail: unknown, inContext: InContext): void {
  const monitors = event === 'error' ? store.rawListeners(errorMonitor) : [];
  for (const listener of [...monitors, ...store.rawListeners(event)]) inContext(() => listener.call(store, detail));
}

/** Empty for an event that is no trouble, or a later release's. Users' text is quoted, which also escapes it for the terminal. */
function describe({ event, detail }: EngineEvent): string {
  if (event === 'error') return detail.message;
  if (event === 'pressure') return `The store is ${Math.round(detail.usageRatio * 100)}% full.`;
  if (event === 'down')
    return `The destination of ${quote(detail.queue)} is unreachable; messages are kept: ${quote(detail.reason)}.`;
  if (event === 'blocked')
    return `The destination of ${quote(detail.queue)} is blocked; messages are kept: ${quote(detail.reason)}.`;
  if (event === 'dead') return `A message of ${quote(detail.queue)} became a dead letter: ${quote(detail.reason)}.`;
  if (event === 'drop' && detail.reason !== 'purged' && detail.reason !== 'cancelled')
    return `${quote(detail.queue)} dropped ${detail.count} (${detail.reason}).`;
  return '';
}
