export { conformanceTests } from './conformance/cases.js';
export type {
  ConformanceAddress,
  ConformanceCase,
  ConformanceTarget,
  ConformanceTest,
  DestinationDescription,
} from './conformance/description.js';
export { makeDelayedDue } from './delayed.js';
export { type RecordingDestination, recordingDestination } from './recording-destination.js';
export { temporaryStore } from './temporary-store.js';
