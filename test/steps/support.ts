import { range } from '../support/store.js';

export const HOUR_MS = 3_600_000;

export const childrenIn = (queue, count, options) => range(count).map((value) => ({ queue, value, options }));

/** Each outcome as its result, or as the code or message of its error. */
export const summaryOf = (outcomes) =>
  outcomes.map(({ result, error }) => (error ? (error.code ?? error.message) : result));

/** Runs a queue until it is empty. Returns, by each job's data, the summary of its children. */
export async function runParents(queue) {
  const seen = [];
  const consumer = queue.consume(async ({ data, children }) => void seen.push([data, summaryOf(await children())]));
  await queue.onEmpty();
  await consumer.close();
  return seen;
}

/** Takes so many jobs, and has `end` end each. */
export async function take(queue, count, end) {
  const stream = queue.pull({ attempts: 1 });
  for (const _ of range(count)) end((await stream.next()).value);
  await stream.close();
}
