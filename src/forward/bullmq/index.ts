export { type BufferedOptions, buffered } from './buffered.js';
export { type BullmqOptions, bullmq } from './destination.js';
