import { createRequire } from 'node:module';
import { BaseAdapter } from '@bull-board/api/dist/queueAdapters/base.js';
import type { QueueAdapterOptions, QueueType } from '@bull-board/api/typings/app';
import { invalidOption } from '../../base/options.js';

/**
 * For Bull Board's own two types, its form accepts only Bull's or BullMQ's options, and silently blocks any other. For
 * another type it leaves the options to the adapter.
 */
const QUEUE_TYPE = 'spillway' as QueueType;

/** For `validateResponses`. An import would fail on an old Bull Board before its version has been checked. */
function registerQueueType(): void {
  const require = createRequire(import.meta.url);
  const types: QueueType[] = require('@bull-board/api/dist/schemas/domain.js').queueTypeSchema.options;
  if (!types.includes(QUEUE_TYPE)) types.push(QUEUE_TYPE);
}

function refuse(what: string): Promise<never> {
  return Promise.reject(invalidOption(`A Spillway queue has no ${what} on this board.`));
}

/** What Bull Board asks of every adapter, and a Spillway queue has no answer to. */
export abstract class PartialAdapter extends BaseAdapter {
  constructor(options: Partial<QueueAdapterOptions>) {
    super(QUEUE_TYPE, { ...options, allowCompletedRetries: false });
    registerQueueType();
  }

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
