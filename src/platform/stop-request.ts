import { constants } from 'node:os';

export const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;

/** Hears Ctrl-C and a service manager, with the exit code that a shell gives a process that they end. */
export function onStopRequest(listener: (exitCode: number) => void): void {
  for (const name of STOP_SIGNALS) process.on(name, () => listener(128 + constants.signals[name]));
}

/** For a terminal in raw mode, where Ctrl-C is only a key. */
export function requestStop(): void {
  process.emit('SIGINT');
}
