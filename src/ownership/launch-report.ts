import type { PlainError } from '../base/errors.js';

/** What an engine tells the thread that launched it. */
export type LaunchReport = { failed: PlainError };
