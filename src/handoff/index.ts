/** The places to which a store can hand its backlog. */
export { directory } from './directory.js';
export type { Place } from './place.js';
export { type S3Options, s3 } from './s3.js';
