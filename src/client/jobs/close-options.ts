import { type CloseOptions, closeTimeoutMs, rule } from '../../base/options.js';
import { type Job, RunningJob } from './job.js';

export interface CloseJobsOptions extends CloseOptions {
  /** For a handler that awaits the closing: its job, or its batch. Closing then waits for all jobs but these. */
  except?: Job | readonly Job[];
}

const RULES = {
  except: rule("the handler's job, or its batch of jobs", (value) => [value].flat().every(RunningJob.is)),
};

export function closeSettings(options: CloseJobsOptions): {
  timeoutMs: number | undefined;
  except: RunningJob<unknown>[];
} {
  const timeoutMs = closeTimeoutMs(options, RULES);
  const except = [options.except ?? []].flat() as RunningJob<unknown>[];
  return { timeoutMs: options.timeoutMs === undefined ? undefined : timeoutMs, except };
}
