/** The entry point of the engine's process. */
import { SpillwayError, toPlainError } from '../base/errors.js';
import type { Launch, LaunchReport } from '../ownership/launch.js';
import { ignoreStopSignals, renewDeadline } from '../platform/child-process.js';
import { registerAsWorkersEngine } from '../platform/orphans.js';
import { own } from './owner.js';

const RENEWALS_PER_DEADLINE = 3;

const launch: Launch = JSON.parse(process.argv[2]);
let isAskedToStop = false;
/** An engine that is still starting can just exit, unless its thread has pushed without waiting for it. */
let stop = (): void => {
  if (!launch.isReliedOn) process.exit();
  isAskedToStop = true;
};

function report(message: LaunchReport, then: () => void = () => {}): void {
  process.send?.(message, then);
}

function fail(error: unknown): void {
  const isBug = !(error instanceof SpillwayError) || error.code === 'ERR_INTERNAL';
  const failed = { ...toPlainError(error, 'ERR_ENGINE'), ...(isBug && { stack: stackOf(error) }) };
  stop = () => {};
  report({ failed }, () => process.exit(1));
}

function stackOf(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  return error.cause instanceof Error ? `${error.stack}\nCaused by: ${error.cause.stack}` : String(error.stack);
}

process.title = 'spillway-engine';
if (launch.isFromWorker) registerAsWorkersEngine();
// The application decides when to stop, and needs its engine until then.
ignoreStopSignals();
// The channel closes when the thread that launched us ends in any way.
for (const event of ['message', 'disconnect']) process.on(event, () => stop());
if (!process.connected) stop();
process.once('uncaughtException', fail);

try {
  renewDeadline(launch.deadlineMs);
  setInterval(renewDeadline, launch.deadlineMs / RENEWALS_PER_DEADLINE, launch.deadlineMs);
  await own(launch, {
    onReady: () => report('ready'),
    onServing(resign) {
      stop = resign;
      if (isAskedToStop) resign();
    },
  });
  process.exit();
} catch (error) {
  fail(error);
}
