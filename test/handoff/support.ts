import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { directory } from 'spillway/handoff';
import { expect } from 'vitest';
import { copyBuild } from '../process/builds.js';
import { openStore, tempFolder } from '../support/store.js';

export function tempPlace() {
  return directory(join(tempFolder(), 'place'));
}

export function namesIn(place) {
  return place.list(new AbortController().signal);
}

export function emptied(place) {
  return expect.poll(() => namesIn(place)).toEqual([]);
}

/** `place`, with `around(method, name, call)` in front of each request. */
export function intercepted(place, around) {
  const wrap =
    (method) =>
    (...args) =>
      around(method, method === 'list' ? '' : args[0], () => place[method](...args));
  const methods = ['list', 'read', 'create', 'delete'].map((method) => [method, wrap(method)]);
  return { description: place.description, ...Object.fromEntries(methods) };
}

/** Hands over what `fill` has put in a store of its own. Returns what that returned. */
export async function handOver(handoff, fill, options = {}) {
  const { store, events } = await openStore({ ...options, handoff });
  const filled = await fill(store);
  const { remaining, handoffError } = await store.close({ timeoutMs: 20_000 });
  expect([remaining, handoffError, events.error]).toEqual([0, undefined, []]);
  return filled;
}

/** The URL of a build whose parts are small, and whose half minutes and minutes pass in a fraction of a second. */
export function hastyBuild(...edits) {
  const build = copyBuild(
    ['client/handoff/agent.js', /LOOK_EVERY_MS = [\d_]+/, 'LOOK_EVERY_MS = 200'],
    ['client/handoff/holdings.js', /RENEW_EVERY_MS = [\d_]+/, 'RENEW_EVERY_MS = 300'],
    ['client/handoff/holdings.js', /SILENT_MS = [\d_]+/, 'SILENT_MS = 4000'],
    ['engine/handoff/part-writer.js', /PART_BYTES = [^;]+/, 'PART_BYTES = 32_768'],
    ...edits,
  );
  return pathToFileURL(build).href;
}
