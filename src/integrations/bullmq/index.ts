export { type BullmqOptions, bullmq } from '../../destinations/bullmq/destination.js';
export { type BufferedOptions, buffered } from './buffered.js';
export { type ConsumingQueue, type DistributedOptions, distributed } from './distributed/distributed.js';
export type { DistributedStats } from './distributed/lists.js';
export type {
  DistributedChild,
  DistributedPushOptions,
  DistributedQueue,
  DistributedScheduleOptions,
} from './distributed/queue.js';
