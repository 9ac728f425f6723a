/**
 * One engine, as the thread that started it sees it. It is a process and never a thread: a thread that is stopped inside
 * LMDB, or stuck on the disk, hangs the application's exit, and a fault in native code would end the application.
 */
import type { ChildProcess } from 'node:child_process';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { performance, setImmediate } from '../base/clock.js';
import { installError, messageOf, type PlainError } from '../base/errors.js';
import { deferred } from '../base/waiting.js';
import {
  blockUntilEnded,
  hasCrashed,
  hasMissedDeadline,
  killAtOnce,
  resume,
  spawnDetached,
} from '../platform/child-process.js';
import type { Launch, LaunchReport } from './launch.js';

export class EngineProcess {
  /** Resolves when it has gone, with the reason unless it stopped in good order or lost the election. */
  readonly ended: Promise<PlainError | undefined>;
  readonly startedAtMs: number = performance.now();
  readonly #child: ChildProcess;
  #failure: PlainError | undefined;

  constructor(launch: Launch, onReady?: () => void) {
    const child = spawnDetached([entryPath(), JSON.stringify(launch)]);
    const { promise, resolve } = deferred<PlainError | undefined>();
    this.#child = child;
    this.ended = promise;
    child.on('message', (report: LaunchReport) => {
      if (report === 'ready') onReady?.();
      else this.#failure = report.failed;
    });
    child.on('error', (error) => {
      if (child.pid === undefined) resolve(engineError(`could not be started: ${messageOf(error)}`));
    });
    // Its last message may come after this event.
    child.on('exit', () => setImmediate(() => resolve(this.#failure ?? this.#explainEnd())));
    child.unref();
    child.channel?.unref?.(); // Bun's has none.
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  get wasKilled(): boolean {
    return this.#child.killed;
  }

  get hasStalled(): boolean {
    return this.wasKilled || hasMissedDeadline(this.#child);
  }

  get hasCrashed(): boolean {
    return hasCrashed(this.#child);
  }

  /** Asks it to store what the lanes hold, and end. Works while this thread is exiting. */
  stop(): void {
    if (this.#child.connected) this.#child.send('stop', () => {});
  }

  /** Loses nothing: what it had not committed is still in the lanes. */
  kill(): void {
    killAtOnce(this.#child);
  }

  resume(): void {
    resume(this.#child);
  }

  /** Blocks, so call it only while this thread is exiting. */
  killUnlessEndedBy(untilMs: number): void {
    const { exitCode, signalCode } = this.#child;
    if (exitCode === null && signalCode === null && !blockUntilEnded(this.#child, untilMs)) this.kill();
  }

  #explainEnd(): PlainError | undefined {
    if (this.hasStalled) return engineError('made no progress, and was ended');
    const cause = this.#child.signalCode ?? this.#child.exitCode;
    return cause ? engineError(`ended unexpectedly (${cause})`) : undefined;
  }
}

function engineError(what: string): PlainError {
  return { code: 'ERR_ENGINE', message: `The engine ${what}. Accepted messages are kept.` };
}

function entryPath(): string {
  try {
    // Throws if it is missing. Each of Next.js's two file tracers follows one of these forms.
    const require = createRequire(import.meta.url);
    require.resolve('../engine/main.js');
    return fileURLToPath(new URL('../engine/main.js', import.meta.url));
  } catch (error) {
    throw installError('its engine', error);
  }
}
