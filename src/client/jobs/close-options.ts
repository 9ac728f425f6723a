import { type CloseOptions, closeTimeoutMs, rule } from '../../base/options.js';
import { type Job, RunningJob } from './job.js';

export interface CloseJobsOptions extends CloseOptions {
  /** For a handler that awaits the closing: its job, or its batch. Closing then waits for all jobs but these. */
  except?: Job | readonly Job[];
}

/** The job of a consumer that is not the store's own, such as a distributed queue's. */
export abstract class ForeignJob {}

const RULES = {
  except: rule("the handler's job, or its batch of jobs", (value) =>
    [value].flat().every((job) => RunningJob.is(job) || job instanceof ForeignJob),
  ),
};

export function closeSettings(options: CloseJobsOptions): {
  timeoutMs: number | undefined;
  except: Job[];
} {
  const timeoutMs = closeTimeoutMs(options, RULES);
  const except = [options.except ?? []].flat();
  return { timeoutMs: options.timeoutMs === undefined ? undefined : timeoutMs, except };
}
