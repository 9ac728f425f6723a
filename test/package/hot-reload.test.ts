import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ROOT } from '../support/run.js';
import { startScript } from '../support/script.js';
import { tempFolder } from '../support/store.js';

test.each([false, true])('reloading the package leaks nothing (closing each time: %s)', async (closes) => {
  // Inside the checkout, so that the copies find their dependencies.
  mkdirSync(join(ROOT, 'build'), { recursive: true });
  const copies = mkdtempSync(join(ROOT, 'build', 'reload-'));
  onTestFinished(() => rmSync(copies, { recursive: true }));
  const input = { path: tempFolder(), copies, closes };
  const script = startScript(new URL('hot-reload.mjs', import.meta.url), input, { flags: ['--expose-gc'] });
  expect([await script.ended, script.stderr]).toEqual([{ code: 0, signal: null }, '']);
  const { before, after, waiting, kept } = JSON.parse(script.lines[0]);
  expect(after).toEqual(before);
  expect(waiting).toBe(14);
  expect(kept).toBeLessThanOrEqual(1);
});
