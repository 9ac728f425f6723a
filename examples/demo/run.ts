/** The story: an outage, a kill in the middle of it, a restart and a recovery. */
import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Audit } from './audit.js';
import { type Plan, readReceipts, shareOf, THREADS } from './plan.js';
import type { Target } from './targets.js';

const STALL_MAX_MS = 60_000;
const BAR_WIDTH = 24;
const CLEAR_LINE = process.stdout.isTTY ? '\r\x1b[K' : '';

export const formatCount = (count: number): string => count.toLocaleString('en-US');
export const sum = (counts: readonly number[]): number => counts.reduce((total, count) => total + count, 0);

export async function run(plan: Plan, target: Target, audit: Audit, signal: AbortSignal): Promise<void> {
  let receipts = readReceipts(plan.folder);
  let sawOutage = false;
  let service = start();
  const hasPushed = (percent: number): boolean =>
    receipts.every((count, thread) => count * 100 >= shareOf(plan.total, thread) * percent);

  try {
    say(`Started process ${service.pid}, with ${THREADS} threads that push.`);
    await advance(30, () => hasPushed(20) && audit.delivered > 0);
    target.setReachable(false);
    say('The destination is down. Pushing goes on.');
    await advance(70, () => hasPushed(50) && sawOutage);
    await kill();
    await look();
    say(`Killed process ${service.pid} with ${service.signalCode}.`);
    service = start();
    say(`Started process ${service.pid} on the same folder.`);
    await advance(90, () => hasPushed(75));
    target.setReachable(true);
    say('The destination is back. The backlog drains at a rising pace.');
    await advance(100, () => service.exitCode === 0);
    await look();
    say('The store is empty.');
  } finally {
    await kill();
  }

  function start(): ChildProcess {
    const env = { ...process.env, DEMO_PLAN: JSON.stringify(plan) };
    return fork(new URL('./service.js', import.meta.url), { env }).on('message', () => {
      sawOutage = true;
    });
  }

  function hasEnded(): boolean {
    return service.exitCode !== null || service.signalCode !== null;
  }

  async function kill(): Promise<void> {
    if (!hasEnded() && service.kill('SIGKILL')) await once(service, 'exit');
  }

  async function look(): Promise<void> {
    for (const entry of await target.readNew()) audit.add(entry);
    receipts = readReceipts(plan.folder);
  }

  /** Lets the threads push up to `percent` of their messages, and shows progress until `isDone`. */
  async function advance(percent: number, isDone: () => boolean): Promise<void> {
    let changedAt = performance.now();
    while (!isDone()) {
      if (hasEnded()) throw new Error(`The service ended early (${service.signalCode ?? `code ${service.exitCode}`}).`);
      if (performance.now() - changedAt > STALL_MAX_MS) throw new Error('Nothing has moved for a minute.');
      service.send(percent, () => {}); // Repeated, since a service that is still starting does not listen.
      const before = progress();
      await sleep(25, undefined, { signal });
      await look();
      if (progress() !== before) changedAt = performance.now();
      if (CLEAR_LINE) process.stdout.write(CLEAR_LINE + progress());
    }
  }

  function progress(): string {
    const cells = (count: number): number => Math.round((count / plan.total) * BAR_WIDTH);
    const bar = '█'
      .repeat(cells(audit.delivered))
      .padEnd(cells(sum(receipts)), '▒')
      .padEnd(BAR_WIDTH, '·');
    return `  ${bar}  accepted ${formatCount(sum(receipts))}, delivered ${formatCount(audit.delivered)}`;
  }

  function say(event: string): void {
    console.log(`${CLEAR_LINE}${progress()}\n${event}`);
  }
}
