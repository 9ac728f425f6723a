export { type RingOptions, RingReader, RingWriter } from './memory-ring.js';
