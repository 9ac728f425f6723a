import { BaseAdapter } from '@bull-board/api/dist/queueAdapters/base.js';
import { invalidOption } from '../../base/options.js';

function refuse(what: string): Promise<never> {
  return Promise.reject(invalidOption(`A Spillway queue has no ${what} on this board.`));
}

/** What Bull Board asks of every adapter, and a Spillway queue has no answer to. */
export abstract class PartialAdapter extends BaseAdapter {
  async getJobLogs(): Promise<string[]> {
    return [];
  }

  async getRedisInfo(): Promise<null> {
    return null;
  }

  async getGlobalConcurrency(): Promise<null> {
    return null;
  }

  setGlobalConcurrency(): Promise<never> {
    return refuse('setting for concurrency');
  }

  getMetrics(): Promise<never> {
    return refuse('charts');
  }

  updateJobScheduler(): Promise<never> {
    return refuse('editing of schedules');
  }

  runJobSchedulerNow(): Promise<never> {
    return refuse('running of schedules');
  }
}
