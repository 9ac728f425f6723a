import { constants } from 'node:os';

/** Hears Ctrl-C and a service manager, with the exit code that a shell gives a process that they end. */
export function onStopRequest(listener: (exitCode: number) => void): void {
  for (const name of ['SIGINT', 'SIGTERM'] as const) process.on(name, () => listener(128 + constants.signals[name]));
}

/** For a terminal in raw mode, where Ctrl-C is only a key. */
export function requestStop(): void {
  process.emit('SIGINT');
}
