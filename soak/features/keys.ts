/** A dedupe key absorbs the pushes that it should, from any thread, and no others. */
import assert from 'node:assert/strict';
import type { Job, StoredMessage } from 'spillway';
import { nowMicros } from '../journal.js';
import { DAY_MS, type Feature, type Journal, PATIENT, repeatCountOf, type Thread } from './feature.js';

const KEYED = 'keyed';
/** Its keys have a `dedupeMs` that outlasts the run, since the end of a shorter one is a matter of timing. */
const ONCE = 'once';
/** Nobody reads it, so each key's message absorbs or is replaced for the whole run. */
const STANDING = 'standing';
const KEY_COUNT = 20;
const BATCH_SIZE = 3;
const NEW_ONCE_KEY_EVERY_MS = 500;

function pushKeyed({ store, note, random }: Thread): void {
  const [key, at] = [`key ${random(KEY_COUNT)}`, nowMicros()];
  store.queue(KEYED).push(0, { dedupeKey: key, replace: random(2) === 0, delayMs: random(2) * 20 });
  note({ is: 'addedKey', key, at });
}

function pushOnce({ store, note }: Thread): void {
  const key = `once ${Math.floor(Date.now() / NEW_ONCE_KEY_EVERY_MS)}`;
  store.queue(ONCE).push(0, { dedupeKey: key, dedupeMs: DAY_MS });
  // Any run will do, also one before this push.
  note({ is: 'addedKey', key, at: 0 });
}

function pushStanding({ store, note, random }: Thread): void {
  const key = `standing ${random(KEY_COUNT)}`;
  store.queue(STANDING).push(0, { dedupeKey: key, replace: random(2) === 0, delayMs: random(2) * DAY_MS });
  note({ is: 'addedKey', key, at: 0 });
}

/** Whatever absorbed a push must have been met after it. */
function countLost(journal: Journal): number {
  const metAt = new Map<string, number>();
  for (const { key, at } of journal('metKey')) metAt.set(key, Math.max(at, metAt.get(key) ?? 0));
  return journal('addedKey').filter(({ key, at }) => (metAt.get(key) ?? -1) < at).length;
}

/** A job that runs again after a kill has the same id. */
function countDoubled(journal: Journal): number {
  const keyById = new Map(journal('metKey').flatMap(({ soleId, key }) => (soleId ? [[soleId, key] as const] : [])));
  return repeatCountOf([...keyById.values()]);
}

function noteMet({ note }: Thread, { id, dedupeKey = '' }: Job | StoredMessage, isSole: boolean): void {
  note({ is: 'metKey', key: dedupeKey, at: nowMicros(), soleId: isSole ? id : undefined });
}

export const keys: Feature = {
  start(thread) {
    const runBatch = (jobs: readonly Job[]): void => {
      thread.watch('batches', () => assert.ok(jobs.length <= BATCH_SIZE, `A batch had ${jobs.length} jobs.`));
      for (const job of jobs) noteMet(thread, job, false);
    };
    // A short batch proves nothing against `lingerMs`: the store may have taken back a part of a full one.
    thread.store.queue(KEYED).consumeBatch(runBatch, { ...PATIENT, batchSize: BATCH_SIZE, lingerMs: 5 });
    thread.store.queue(ONCE).consume((job) => noteMet(thread, job, true), PATIENT);
  },
  exercises: {
    'keyed pushes': { weight: 10, run: pushKeyed },
    'pushes with dedupeMs': { weight: 2, run: pushOnce },
    'pushes on standing keys': { weight: 2, run: pushStanding },
  },
  async drain(thread, signal) {
    const { store } = thread;
    for (const state of ['waiting', 'delayed'] as const)
      for (const job of await store.queue(STANDING).peek({ state, limit: Infinity })) noteMet(thread, job, true);
    for (const name of [KEYED, ONCE]) await store.queue(name).onEmpty({ signal });
  },
  audit: (journal) => ({ 'keys lost': countLost(journal), 'keys doubled': countDoubled(journal) }),
};
