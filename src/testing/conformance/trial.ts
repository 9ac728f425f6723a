import assert from 'node:assert/strict';
import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { isAbsolute } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { performance } from '../../base/clock.js';
import type { QueueStats } from '../../base/stats.js';
import type { ForwardOptions } from '../../client/forwarder/options.js';
import type { Queue } from '../../client/queue.js';
import type { Store } from '../../client/store.js';
import { killAtOnce, spawnPiped } from '../../platform/child-process.js';
import { temporaryStore } from '../temporary-store.js';
import type { ChildOrders } from './child.js';
import type { ConformanceTarget, DestinationDescription } from './description.js';
import { LOOPBACK, Network } from './network.js';

type Value = Readonly<{ n: number; text: string }>;
type Start = Readonly<{ wrongPassword?: string; diesAfterSend?: boolean; forward?: ForwardOptions }>;

const POLL_MS = 5;
const EVENTS = ['down', 'blocked', 'dead', 'error'] as const;

/** One case's store, network and forwarding process, and the checks that all cases share. */
export class Trial {
  readonly queue: Queue;
  readonly network: Network;
  readonly #description: DestinationDescription;
  readonly #target: ConformanceTarget;
  readonly #store: Store;
  readonly #pushed: Value[] = [];
  #port = 0;
  #child: ChildProcess | undefined;
  #onceOnly = false;
  /** What the forwarding processes printed, and the store's events. */
  #output = '';

  static async run(description: DestinationDescription, steps: (trial: Trial) => Promise<void>): Promise<void> {
    const target = await description.target();
    let trial: Trial | undefined;
    try {
      trial = new Trial(description, target, await temporaryStore());
      trial.#port = await trial.network.listen();
      await steps(trial);
    } finally {
      if (trial) await trial.#close();
      await target.close?.();
    }
  }

  private constructor(description: DestinationDescription, target: ConformanceTarget, store: Store) {
    this.#description = description;
    this.#target = target;
    this.#store = store;
    this.queue = store.queue('conformance');
    this.network = new Network(target.host ?? LOOPBACK, target.port);
    for (const name of EVENTS) {
      store.on(name, (detail: object) => {
        this.#output += `${name}: ${detail instanceof Error ? detail.stack : JSON.stringify(detail)}\n`;
      });
    }
  }

  get isForwarding(): boolean {
    return this.#child !== undefined;
  }

  push(count: number, textLength = 16): void {
    const values = Array.from({ length: count }, (_, index) => {
      const n = this.#pushed.length + index;
      return { n, text: `é"\\${n}`.padEnd(textLength, '.') };
    });
    this.#pushed.push(...values);
    this.queue.pushMany(values);
  }

  start({ wrongPassword, diesAfterSend = false, forward = {} }: Start = {}): void {
    const { module, exportName = 'default', execArgv = [] } = this.#description;
    const isPath = typeof module === 'string' && (module.startsWith('.') || isAbsolute(module));
    const orders: ChildOrders = {
      path: this.#store.path,
      queue: this.queue.name,
      module: String(isPath ? pathToFileURL(module) : module),
      exportName,
      options: this.#target.options({ host: LOOPBACK, port: this.#port, wrongPassword }),
      forward: { initialPerSecond: Infinity, ...forward },
      diesAfterSend,
    };
    const program = fileURLToPath(new URL('child.js', import.meta.url));
    const child = spawnPiped([...execArgv, program]);
    this.#child = child;
    const note = (text: unknown): void => {
      this.#output += text;
    };
    for (const stream of [child.stdout, child.stderr]) stream?.setEncoding('utf8').on('data', note);
    child.on('error', note).on('message', (hello: { onceOnly: boolean }) => {
      this.#onceOnly = hello.onceOnly;
    });
    child.on('close', () => {
      this.#child = undefined;
    });
    child.send(orders);
  }

  async kill(): Promise<void> {
    if (!this.#child) return;
    const closed = once(this.#child, 'close');
    killAtOnce(this.#child);
    await closed;
  }

  /** `what` completes the sentence "Waited for …". */
  async until(what: string, holds: (stats: QueueStats) => boolean): Promise<QueueStats> {
    const deadlineMs = performance.now() + (this.#description.timeoutMs ?? 30_000);
    for (; ; await sleep(POLL_MS)) {
      const stats = await this.queue.stats();
      if (holds(stats)) return stats;
      if (this.isForwarding && performance.now() < deadlineMs) continue;
      const end = this.isForwarding ? `the forwarder is ${JSON.stringify(stats.forwarder)}` : 'the process ended';
      assert.fail(`Waited for ${what}, but ${end}.\n${this.#output.slice(-2000)}`);
    }
  }

  drained(): Promise<QueueStats> {
    return this.until('the queue to drain', isDrained);
  }

  /** Everything that a user could see. It ends the forwarding process, so as to have all that it printed. */
  async output(): Promise<string> {
    const shown = [await this.#store.stats(), await this.#store.metrics(), await this.queue.history()];
    await this.kill();
    return JSON.stringify(shown) + this.#output;
  }

  /** `mayRepeat`: there was a fault after which a destination that is not once-only may send a message again. */
  async checkArrivals(mayRepeat: boolean, deadIds: readonly string[] = []): Promise<void> {
    await this.drained();
    const dead = await this.queue.deadLetters();
    const { length: count } = deadIds;
    const expected = ['no dead letter', 'the poison message as the one dead letter'][count] ?? `${count} dead letters`;
    assert.ok(
      String(dead.map(({ id }) => id).sort()) === String(deadIds.toSorted()),
      `Expected ${expected}, ` + `but there are ${dead.length}. ${dead.at(-1)?.error.message ?? ''}`,
    );
    const arrived = (await this.#target.read()) as Value[];
    const altered = arrived.findIndex((value) => !value?.text || this.#pushed[value.n]?.text !== value.text);
    assert.ok(altered < 0, `This arrived and was not pushed: ${JSON.stringify(arrived[altered])?.slice(0, 200)}`);
    const firsts = [...new Set(arrived.map(({ n }) => n))];
    const { length } = this.#pushed;
    assert.ok(firsts.length === length, `${length - firsts.length} of ${length} messages were lost.`);
    const repeatCount = arrived.length - length;
    assert.ok(repeatCount === 0 || (mayRepeat && !this.#onceOnly), `${repeatCount} messages were repeated.`);
    const misplaced = this.#description.ordered === false ? -1 : firsts.findIndex((n, place) => n !== place);
    assert.ok(misplaced < 0, `Out of order: message ${firsts[misplaced]} arrived in place ${misplaced}.`);
  }

  async #close(): Promise<void> {
    await this.kill();
    this.network.close();
    await this.#store.close();
  }
}

export function isDrained({ waiting, delayed, active }: QueueStats): boolean {
  return waiting + delayed + active === 0;
}
