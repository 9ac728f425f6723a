import { CLEAR_LINE, note } from './output.js';
import { bar, clip, count, duration } from './text.js';

const LOG_EVERY_MS = 10_000;

/** A bar on a terminal, and now and then a line in a log. */
export class Progress {
  #loggedAtMs = performance.now();
  #loggedDone = 0;

  show(done: number, left: number, perSecond: number): void {
    const eta = perSecond > 0 && left > 0 ? `, ${duration(Math.ceil(left / perSecond) * 1000)} to go` : '';
    const text = `${count(done)} sent, ${count(left)} left, ${count(perSecond)}/s${eta}`;
    const { isTTY, columns } = process.stderr;
    if (isTTY) {
      const ratio = left === 0 ? 1 : done / (done + left);
      process.stderr.write(`\r${clip(`${bar(ratio, 20)} ${text}`, (columns || 80) - 1)}\x1b[K`);
    } else if (done > this.#loggedDone && performance.now() - this.#loggedAtMs >= LOG_EVERY_MS) {
      note(text);
      this.#loggedAtMs = performance.now();
      this.#loggedDone = done;
    }
  }

  clear(): void {
    if (process.stderr.isTTY) process.stderr.write(CLEAR_LINE);
  }
}
