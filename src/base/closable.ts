/// <reference lib="esnext.disposable" preserve="true" />
import { type CloseOptions, closeTimeoutMs } from './options.js';

/** Closes once, however often it is asked. The first call's time limit is the one that `shutDown` gets. */
export abstract class Closable implements AsyncDisposable {
  #closing: Promise<void> | undefined;

  close(options: CloseOptions = {}): Promise<void> {
    const timeoutMs = closeTimeoutMs(options);
    this.#closing ??= this.shutDown(timeoutMs);
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  protected abstract shutDown(timeoutMs: number): Promise<void>;
}
