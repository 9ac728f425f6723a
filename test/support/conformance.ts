import { conformanceTests, type DestinationDescription } from 'spillway/testing';
import { describe, expect, test } from 'vitest';

/** Declares the conformance suite for one destination, without the cases that do not apply to it. */
export function conforms(title: string, description: DestinationDescription): void {
  describe(title, () => {
    for (const { name, skip, run } of conformanceTests(description)) {
      if (!skip) test(name, () => expect(run()).resolves.toBeUndefined());
    }
  });
}
