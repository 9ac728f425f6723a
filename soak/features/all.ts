/** The features that the soak uses, each on queues of its own, and their audit. */
import type { Entry } from '../journal.js';
import { CANCELLING_QUEUES, cancels } from './cancels.js';
import type { Feature, Journal } from './feature.js';
import { groups } from './groups.js';
import { keys } from './keys.js';
import { results } from './results.js';
import { RETRYING_QUEUES, retries } from './retries.js';
import { schedules } from './schedules.js';

export const FEATURES: readonly Feature[] = [groups, keys, cancels, results, retries, schedules];
export const EXERCISES = FEATURES.flatMap(({ exercises }) => Object.entries(exercises));
/** Their cancels count as drops. Any other drop there fails a `result` or a `get`. */
export const QUEUES_WITH_CANCELS = [...CANCELLING_QUEUES, ...RETRYING_QUEUES];

export function auditFeatures(entries: Iterable<Entry>): Record<'counts' | 'faults', Record<string, number>> {
  const all = [...entries];
  const journal = ((is) => all.filter((entry) => entry.is === is)) as Journal;
  const counts: Record<string, number> = Object.fromEntries(EXERCISES.map(([title]) => [title, 0]));
  for (const { title } of journal('exercised')) counts[title] = (counts[title] ?? 0) + 1;
  const faults = Object.assign({}, ...FEATURES.map((feature) => feature.audit?.(journal)), {
    'never exercised': Object.values(counts).filter((count) => count === 0).length,
  });
  return { counts: { ...counts, ticks: new Set(journal('tick').map(({ id }) => id)).size }, faults };
}
