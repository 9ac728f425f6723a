export { makeDelayedDue } from './delayed.js';
export { type RecordingDestination, recordingDestination } from './recording-destination.js';
export { temporaryStore } from './temporary-store.js';
