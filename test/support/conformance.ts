import { conformanceTests, type DestinationDescription } from 'spillway/testing';
import { describe, expect, test } from 'vitest';
import { INAPPLICABLE } from './skip-reporter.js';

/** For `maxRequestBytes`. A batch ends at about 1 MiB, and a little over a quarter of that is quick to get under. */
export const PROXY_LIMIT_BYTES = 300_000;

/** Declares the conformance suite for one destination. */
export function conforms(title: string, description: DestinationDescription): void {
  describe(title, () => {
    for (const { name, skip, run } of conformanceTests(description)) {
      test(name, (context) => (skip ? context.skip(INAPPLICABLE + skip) : expect(run()).resolves.toBeUndefined()));
    }
  });
}
