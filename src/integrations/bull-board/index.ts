export { SpillwayAdapter, type SpillwayAdapterOptions } from './adapter.js';
export { type ListQueuesOptions, listQueues } from './list-queues.js';
