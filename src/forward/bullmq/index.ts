export { type BullmqOptions, bullmq } from './destination.js';
