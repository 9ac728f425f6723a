export { type BullmqOptions, bullmq } from '../../destinations/bullmq/destination.js';
export { type BufferedOptions, buffered } from './buffered.js';
