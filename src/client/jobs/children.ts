/** Reads how a parent's children have ended. */
import { SpillwayError } from '../../base/errors.js';
import { fromFailure } from '../../base/failure.js';
import { type ChildEnd, LOST_END, parseEnd } from '../../base/family.js';
import type { EngineClient } from '../../ipc/client.js';
import { decodeValue } from './value.js';

/** What a child's handler returned, or why it has no result. */
export type ChildOutcome<Result = unknown> =
  | { id: string; result: Result; error?: undefined }
  | { id: string; error: Error & { code?: string }; result?: undefined };

/** In order, a page at a time, with `null` for a child that has yet to end. Throws if the family is over. */
export async function* childEnds(
  client: EngineClient,
  queue: string,
  [family, total]: readonly [number, number],
): AsyncGenerator<(ChildEnd | null)[], void> {
  for (let from = 0; from < total; ) {
    const page = await client.call('children', { queue, family, total, from });
    if (!page)
      throw new SpillwayError('ERR_JOB_GONE', "The job has left its queue, and its children's outcomes with it.");
    from += page.length;
    yield page.map((bytes) => bytes && parseEnd(bytes));
  }
}

export async function readChildren(
  client: EngineClient,
  queue: string,
  parentOf: readonly [number, number] | undefined,
): Promise<ChildOutcome[]> {
  const outcomes: ChildOutcome[] = [];
  for await (const page of parentOf ? childEnds(client, queue, parentOf) : [])
    for (const end of page) outcomes.push(outcomeOf(end ?? LOST_END));
  return outcomes;
}

function outcomeOf({ id, failure, value }: ChildEnd): ChildOutcome {
  if (failure) return { id, error: fromFailure(failure) };
  try {
    return { id, result: decodeValue(value) };
  } catch (error) {
    return { id, error: error as Error };
  }
}
