import { constants } from 'node:os';

export const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;

/** What a shell reports for a process that the signal has ended. */
function exitCodeOf(signal: (typeof STOP_SIGNALS)[number]): number {
  return 128 + constants.signals[signal];
}

/** A runner that handles the signal on the application's behalf, as `tsx` does, exits with such a code. */
export function isStopCode(exitCode: number): boolean {
  return STOP_SIGNALS.some((signal) => exitCodeOf(signal) === exitCode);
}

/** Hears Ctrl-C and a service manager. */
export function onStopRequest(listener: (exitCode: number) => void): void {
  for (const name of STOP_SIGNALS) process.on(name, () => listener(exitCodeOf(name)));
}

/** For a terminal in raw mode, where Ctrl-C is only a key. */
export function requestStop(): void {
  process.emit('SIGINT');
}
