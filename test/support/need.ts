import { TestRunner } from 'vitest';
import { isMet } from './requirements.js';

/** Skips the running test on a machine that lacks this, with the reason. */
export function need(requirement: Parameters<typeof isMet>[0]) {
  if (!isMet(requirement)) TestRunner.getCurrentTest().context.skip(`needs ${requirement}`);
}
