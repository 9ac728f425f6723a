import { clearTimeout, setTimeout } from '../../base/clock.js';

/** One sleep at a time. A `wake` ends it, or if there is none, the next one. */
export class Sleeper {
  #isWoken = false;
  #end: (() => void) | undefined;

  async sleep(forMs: number): Promise<void> {
    if (!this.#isWoken) {
      let timer: NodeJS.Timeout | undefined;
      await new Promise<void>((resolve) => {
        this.#end = resolve;
        timer = setTimeout(resolve, forMs);
      });
      clearTimeout(timer);
    }
    this.#isWoken = false;
  }

  wake(): void {
    this.#isWoken = true;
    this.#end?.();
  }
}
