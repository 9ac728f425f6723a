import { checkPeer } from '../../destinations/peers.js';

checkPeer('@bull-board/api');

export { SpillwayAdapter, type SpillwayAdapterOptions } from './adapter.js';
export { type ListQueuesOptions, listQueues } from './list-queues.js';
