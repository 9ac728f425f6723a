import { codeOf } from '../../base/errors.js';
import type { ChildEnd } from '../../base/family.js';
import { childEnds } from '../../client/jobs/children.js';
import { Queue } from '../../client/queue.js';
import { takenKeys } from '../../client/steps.js';
import type { StoredMessage } from '../../index.js';
import { queueKeyOf } from '../../ring/envelope.js';
import { type Command, Exit } from '../command.js';
import { toEndLine, toExportLine, toKeyLine, toScheduleLine } from '../export-line.js';
import { inGroupOrder } from '../group-order.js';
import { note, print } from '../output.js';
import { STATES, withQueue } from '../store.js';
import { counted } from '../text.js';

/** Only messages due this soon are remembered, so that memory stays bounded. Any other may be repeated, never missed. */
const SOON_MS = 3_600_000;
const REMEMBERED_MAX = 1_000_000;

const UNKNOWN_END: ChildEnd = {
  state: 'gone',
  id: '',
  failure: { name: 'SpillwayError', code: 'ERR_JOB_GONE', message: 'Its parent ended while it was being exported.' },
};

export const exportCommand: Command = {
  operands: 'PATH QUEUE',
  about:
    'Print messages as JSON Lines, and leave them\nspillway push reads the lines back, with their codecs, options and exact bytes.',
  flags: { 'state STATE': 'waiting, delayed or dead (default: waiting, delayed, schedules, then taken keys)' },
  run(args) {
    const state = args.choice('state', STATES);
    return withQueue(args, async (queue, { dead }) => {
      let exported = 0;
      let hasKin = false;
      const isRepeat = repeatedKeys();
      for await (const page of state ? queue.pages({ state }) : inGroupOrder(queue, undelivered(queue))) {
        if (
          page.length > 0 &&
          !(await print(page.map((message) => toExportLine(message, isRepeat(message))).join('\n')))
        )
          return Exit.ok;
        exported += page.length;
        hasKin ||= page.some(({ kin }) => kin);
        for await (const lines of endLines(queue, page)) if (!(await print(lines.join('\n')))) return Exit.ok;
      }
      const schedules = state ? [] : await queue.schedules();
      for (const schedule of schedules) if (!(await print(toScheduleLine(schedule)))) return Exit.ok;
      let keyCount = 0;
      for await (const keys of state ? [] : takenKeys(Queue.handleOf(queue), queue.name)) {
        if (!(await print(keys.map(toKeyLine).join('\n')))) return Exit.ok;
        keyCount += keys.length;
      }
      let also = schedules.length > 0 ? `${keyCount > 0 ? ',' : ' and'} ${counted(schedules.length, 'schedule')}` : '';
      if (keyCount > 0) also += ` and ${counted(keyCount, 'taken key')}`;
      const rest = !state && dead > 0 ? ` That leaves out ${counted(dead, 'dead letter')}: see --state dead.` : '';
      const kin = hasKin ? ' Some are parents or children: move the other queues of their families too.' : '';
      if (!args.has('json')) note(`Exported ${counted(exported, 'message')}${also}.${rest}${kin}`);
      return Exit.ok;
    });
  },
};

/** How the children of a page's parents have ended so far. */
async function* endLines(queue: Queue, page: readonly StoredMessage[]): AsyncGenerator<string[]> {
  for (const { kin: { parentOf } = {} } of page) {
    if (!parentOf) continue;
    let index = 0;
    try {
      for await (const ends of childEnds(Queue.handleOf(queue).session.client, queue.name, parentOf)) {
        const lines = ends.flatMap((end, place) =>
          end ? toEndLine([parentOf[0], index + place, parentOf[1]], end) : [],
        );
        index += ends.length;
        if (lines.length > 0) yield lines;
      }
    } catch (error) {
      if (codeOf(error) !== 'ERR_JOB_GONE') throw error;
      // The parent has left since it was printed. Without these lines, its copy would wait for ever.
      for (; index < parentOf[1]; index++) yield [toEndLine([parentOf[0], index, parentOf[1]], UNKNOWN_END)];
    }
  }
}

/** A running job, a retry or a dead letter can have the key of another message. */
function repeatedKeys(): (message: StoredMessage) => boolean {
  const seen = new Set<number>();
  return ({ dedupeKey }) => {
    if (dedupeKey === undefined) return false;
    const hash = queueKeyOf(dedupeKey);
    if (seen.has(hash)) return true;
    if (seen.size < REMEMBERED_MAX) seen.add(hash);
    return false;
  };
}

/** A message that falls due meanwhile moves to where the walk has already been, so a second walk looks for those. */
async function* undelivered(queue: Queue): AsyncGenerator<StoredMessage[]> {
  const [first] = await queue.peek({ state: 'delayed', limit: 1 });
  const wasDelayed = ({ dueAt, enqueuedAt }: StoredMessage): boolean => dueAt > enqueuedAt && dueAt >= first.dueAt;
  const seen = new Set<string>();
  for await (const page of queue.pages()) {
    const soon = Date.now() + SOON_MS;
    for (const message of first ? page.filter(wasDelayed) : []) {
      if (message.dueAt < soon && seen.size < REMEMBERED_MAX) seen.add(message.id);
    }
    yield page;
  }
  if (!first || first.dueAt > Date.now()) return;
  for await (const page of queue.pages({ state: 'waiting' })) {
    yield page.filter((message) => wasDelayed(message) && !seen.has(message.id));
  }
}
