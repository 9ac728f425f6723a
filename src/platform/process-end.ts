/** Signs of why this process ends. Listening for them changes nothing about how it does. */
import type { EventEmitter } from 'node:events';
import { STOP_SIGNALS } from './stop-request.js';

export interface EndListener {
  /** The application has been told to stop, and handles that itself. */
  stopRequested(): void;
  /** An exception or a rejection went uncaught. The application may yet go on. */
  faulted(): void;
  exiting(exitCode: number): void;
}

/** `node --watch` restarts its program with a signal that leaves no other trace. */
export function isWatched(): boolean {
  return process.env.WATCH_REPORT_DEPENDENCIES !== undefined;
}

const listeners = new Set<EndListener>();
let stopListening: (() => void)[] = [];

/** Returns how to stop. However many ask, the process gets one listener for each event. */
export function onProcessEnd(listener: EndListener): () => void {
  if (listeners.size === 0) {
    const tell = (sign: 'stopRequested' | 'faulted') => (): void => {
      for (const each of listeners) each[sign]();
    };
    stopListening = [
      listen('exit', (exitCode: number) => {
        for (const each of listeners) each.exiting(exitCode);
      }),
      listen('uncaughtExceptionMonitor', tell('faulted')),
      listenIfHandled([...STOP_SIGNALS, 'unhandledRejection'], (event) =>
        tell(event === 'unhandledRejection' ? 'faulted' : 'stopRequested')(),
      ),
    ];
  }
  listeners.add(listener);
  return () => {
    if (listeners.delete(listener) && listeners.size === 0) for (const stop of stopListening) stop();
  };
}

function listen(event: string, listener: (...details: never[]) => void): () => void {
  const emitter: EventEmitter = process;
  emitter.on(event, listener as () => void);
  return () => emitter.off(event, listener as () => void);
}

/** Shared with other copies of this module, which must not take each other for the application. */
const OURS = Symbol.for('spillway.listenIfHandled');

/**
 * For events whose default action any listener turns off. Ours is there only while the application has one too, and
 * is gone when the application's runs, since that may count the listeners before it raises the signal again.
 */
function listenIfHandled(events: readonly string[], heard: (event: string) => void): () => void {
  const emitter: EventEmitter = process;
  const ours = new Map(events.map((event) => [event, Object.assign(() => hear(event), { [OURS]: true })]));
  const isHandled = (event: string): boolean => emitter.listeners(event).some((listener) => !(OURS in listener));
  const goFirst = (event: string): void => {
    const listener = ours.get(event);
    if (listener && isHandled(event)) emitter.off(event, listener).prependOnceListener(event, listener);
  };
  const hear = (event: string): void => {
    heard(event);
    queueMicrotask(() => goFirst(event));
  };
  const stops = [
    listen('newListener', (event: string, added: object) => {
      if (ours.has(event) && !(OURS in added)) queueMicrotask(() => goFirst(event));
    }),
    listen('removeListener', (event: string) => {
      const listener = ours.get(event);
      if (listener && !isHandled(event)) emitter.off(event, listener);
    }),
  ];
  for (const event of events) goFirst(event);
  return () => {
    for (const stop of stops) stop();
    for (const [event, listener] of ours) emitter.off(event, listener);
    ours.clear();
  };
}
