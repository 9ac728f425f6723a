import { emitKeypressEvents, type Key } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../base/errors.js';
import type { Store } from '../../index.js';
import { requestStop } from '../../platform/stop-request.js';
import { type Command, Exit, usageError } from '../command.js';
import { Dashboard } from '../dashboard.js';
import { print, stopSignal } from '../output.js';
import { withStore } from '../store.js';

/** Switch to the terminal's alternate screen, with no cursor and no wrapping, and back again. */
const ENTER = '\x1b[?1049h\x1b[?25l\x1b[?7l';
const LEAVE = '\x1b[?7h\x1b[?25h\x1b[?1049l';

export const top: Command = {
  operands: 'PATH',
  about: 'Watch the queues live\nWith --json it prints the stats as one line each time, and needs no terminal.',
  flags: { 'interval-ms N': 'The time between samples (default 1000)' },
  run(args) {
    const intervalMs = args.integer('interval-ms', 50, 3_600_000) ?? 1000;
    if (!args.has('json') && !process.stdout.isTTY) {
      throw usageError('top needs a terminal (with kubectl or docker, add -it). Without one, use stats or top --json.');
    }
    return withStore(args, async (store) => {
      const stop = stopSignal();
      if (!args.has('json')) await show(store, intervalMs, stop);
      else while (!stop.aborted && (await print(JSON.stringify(await store.stats())))) await rest(intervalMs, stop);
      return Exit.ok;
    });
  },
};

function rest(ms: number, signal: AbortSignal): Promise<void> {
  return sleep(ms, undefined, { signal }).catch(() => {});
}

async function show(store: Store, intervalMs: number, stop: AbortSignal): Promise<void> {
  const { stdin, stdout } = process;
  const dashboard = new Dashboard(store.path);
  const draw = (): void => {
    const lines = dashboard.draw(stdout.columns || 80, stdout.rows || 24);
    // Clearing after a full line would take its last character too.
    stdout.write(
      `\x1b[H${lines.map((line) => `\x1b[K${line}`).join('\r\n')}${lines.length < stdout.rows ? '\r\n\x1b[J' : ''}`,
    );
  };
  const leave = (): void => void stdout.write(LEAVE);
  const onKey = (_: string, { name, ctrl }: Key): void => {
    if (name === 'q' || name === 'escape' || (ctrl && name === 'c')) requestStop();
    if (name === 's') dashboard.isDeepestFirst = !dashboard.isDeepestFirst;
    const page = Math.ceil(stdout.rows / 2);
    const steps = { up: -1, k: -1, down: 1, j: 1, pageup: -page, pagedown: page, space: page, home: -1e9, end: 1e9 };
    dashboard.scroll += steps[name as keyof typeof steps] ?? 0;
    draw();
  };
  stdout.write(ENTER);
  stdout.on('resize', draw);
  process.on('exit', leave);
  if (stdin.isTTY) emitKeypressEvents(stdin.setRawMode(true).on('keypress', onKey));
  try {
    while (!stop.aborted) {
      try {
        dashboard.add(await store.stats());
        dashboard.alarm = store.health().reason;
      } catch (error) {
        dashboard.alarm = `These figures are stale. ${messageOf(error)}`;
      }
      draw();
      await rest(intervalMs, stop);
    }
  } finally {
    stdin.off('keypress', onKey);
    stdout.off('resize', draw);
    process.off('exit', leave);
    leave();
  }
}
