/** What a run has pushed with `job.push`. It is stored in the commit that completes the run, or not at all. */
import type { SpillwayError } from '../../base/errors.js';
import { Region } from '../../base/region.js';
import { quote } from '../../base/text.js';
import type { FollowUps } from '../../ipc/calls.js';
import { hasKin, queueKeyAt } from '../../ring/envelope.js';
import { sizeAt, ticketAt } from '../../ring/record.js';
import type { Context } from '../context.js';
import type { Catalog } from '../queues/catalog.js';
import type { Floods } from '../queues/floods.js';
import type { Quotas } from '../queues/quotas.js';
import type { Lease } from './consumer-state.js';

/** The job's own room counts as free, so that a full queue can still work through a chain of steps. */
export function refuseFollowUps(
  catalog: Catalog,
  quotas: Quotas,
  { consumer, block, index }: Lease,
  { loads }: FollowUps,
): SpillwayError | undefined {
  const jobBytes = sizeAt(block.region, block.offsets[index]);
  let earlierBytes = -jobBytes;
  for (const [name, sizeBytes, hasDelayed] of loads) {
    const queue = catalog.byName(name);
    const ownBytes = queue === consumer.queue ? sizeBytes - jobBytes : sizeBytes;
    const storeBytes = earlierBytes + sizeBytes;
    const takesNoMore = storeBytes <= 0 && (ownBytes <= 0 || queue.row.maxBytes === undefined);
    if (!takesNoMore && !quotas.hasRoom(queue, ownBytes, hasDelayed, storeBytes))
      return quotas.noRoomError(`the ${sizeBytes} bytes that the job has pushed to ${quote(name)}`);
    earlierBytes = storeBytes;
  }
  return undefined;
}

export function storeFollowUps(context: Context, catalog: Catalog, floods: Floods, { loads, chains }: FollowUps): void {
  for (const [name] of loads) {
    catalog.byName(name).declare(name);
    floods.admitAllOf(catalog.byName(name));
  }
  for (const chain of chains) {
    const region = Region.of(chain);
    for (let offset = 0; offset < chain.length; offset += sizeAt(region, offset)) {
      const queue = catalog.byKey(queueKeyAt(region, offset));
      catalog.row.ticket = Math.max(catalog.row.ticket, ticketAt(region, offset) + 1);
      if (!hasKin(region, offset) || catalog.families.arrive(queue, region, offset))
        queue.admit(region, offset, sizeAt(region, offset));
    }
    context.noteMove(chain.length);
  }
  for (const [name] of loads) catalog.byName(name).removeReplaced();
}
