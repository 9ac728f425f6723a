/** Bugs that the simulator must find, each a change to one file of `dist`. `npm run simulate -- --planted` tries them. */
import type { Edit } from './machine/product.js';

const edit = (file: string, find: string, put: string): Edit => ({ file: `${file}.js`, find, put });

export const PLANTED: Record<string, Edit> = {
  // In work of several steps.
  'follow-ups are pushed at once': edit(
    'client/jobs/running-jobs',
    'run.pushes.add(queue, value, options)',
    "this.#settings.handle.targetOf('', queue).push(value, options, true)",
  ),
  'a run is completed without its follow-ups': edit('client/jobs/running-jobs', 'run.pushes || (isKept', '(isKept'),
  'the follow-ups of a stale run are stored': edit(
    'engine/service',
    'const lease = followUps && this.jobs.find(request);',
    'const lease = followUps && this.jobs.find(request); if (followUps && !lease) storeFollowUps(this.#context, this.catalog, floods, followUps);',
  ),
  'a parent does not wait for its last child': edit(
    'engine/families/families',
    'awaitedCountOf(counts) > 0',
    'awaitedCountOf(counts) > 1',
  ),
  'a parent is not told of a child that is gone': edit(
    'engine/queues/departures',
    'this.families.depart(this, region, offset, goneEndOf(reason));',
    ';',
  ),
  'the end of a retried child counts twice': edit('engine/families/families', 'countEnd(family, old, -1);', ''),

  // In the client.
  'a job starts though the engine has taken it back': edit(
    'client/jobs/running-jobs',
    '!board.move(cell, serial, CellState.OFFERED, this.#cellState)',
    '!board.move(cell, serial, CellState.OFFERED, this.#cellState) && false',
  ),
  'a job gets one attempt too many': edit(
    'client/jobs/running-jobs',
    'job.attempt >= attemptsMax',
    'job.attempt > attemptsMax',
  ),
  'a retry does not wait': edit('client/jobs/running-jobs', 'this.#backoffMs(job.attempt, error))', '0)'),
  'a hung handler keeps its slot for good': edit('client/jobs/running-jobs', 'this.#listener.slotGivenUp();', ''),
  'a group does not wait for an aborted handler': edit('client/jobs/running-jobs', 'job.group !== undefined ||', ''),
  'a handler that blocks past its timeout has not failed': edit(
    'client/jobs/running-jobs',
    'performance.now() - run.slot.startedAtMs > timeoutMs',
    'false',
  ),
  'the time of a late handler counts against the next job': edit(
    'client/jobs/running-jobs',
    'else\n            this.readClock();',
    '',
  ),
  'a consumer runs one handler too many': edit(
    'client/jobs/handler-feed',
    '#workerCount < this',
    '#workerCount <= this',
  ),
  'the jobs of a lost grant are not given back': edit(
    'client/jobs/feed',
    'this.running.checkBoard();',
    'this.running.checkBoard(); return;',
  ),
  'calls are not sent again to a new engine': edit('ipc/client', 'this.#calls.sendAll();', ''),
  'flush writes nothing to the journal': edit(
    'ring/journal',
    'return this.#writeAt(from, Buffer.concat(views));',
    'return Promise.resolve();',
  ),
  'a push does not wake a sleeping engine': edit('ring/producer', 'Bell.listeningOf(bell) !== Listening.NONE', 'false'),
  'the records of pushMany are not tied together': edit('ring/producer', 'lengths[index] | MORE', 'lengths[index]'),
  'closing leaves a timer running': edit('ipc/keep-alive', 'clearInterval(this.#timer);', 'this.#timer.ref();'),
  'a reader passes a push that has its ticket': edit(
    'client/direct/lane-reader',
    '!file.lane.spinUntilPublished()',
    'false',
  ),
  'a reader takes a record though the gate has closed': edit(
    'client/direct/tap',
    '!this.#isOpen || !this.#isGateUnchanged',
    'false',
  ),
  'a reader frees the cell of a job that the engine has stored': edit(
    'client/direct/tap',
    'return this.#session.producer.control.gate.value === this.#gate;',
    'return this.#out.length > 0 || this.#session.producer.control.gate.value === this.#gate;',
  ),

  // In the engine.
  'a tap is believed after a power cut': edit('engine/direct/tap-keeper', 'this.#boot === direct?.boot', 'true'),
  'a tap stays open in a paused queue': edit('engine/direct/tap-keeper', '!row.paused && ', ''),
  'a batch from a tap is stored as if nobody had it': edit(
    'engine/direct/takings-sink',
    'else if (unleased.length > 0)',
    'else if (false)',
  ),
  'lanes are read one after another, and not by ticket': edit('ring/intake', 'cursor.ticket < rivalTicket', 'true'),
  'lanes are freed before the commit': edit(
    'engine/engine',
    'sink.flush();',
    'sink.flush(); this.#intake.release(taken);',
  ),
  'a commit that failed after it happened is taken in twice': edit(
    'engine/engine',
    'this.#intake.release({ checkpoints });',
    '',
  ),
  'a new engine forgets the jobs that are out': edit('engine/jobs/restore', 'cells.takeRecovered()', '[]'),
  'a paused queue hands out jobs': edit('engine/jobs/dispatch', 'queue.row.paused || isIdle', 'isIdle'),
  'maxConcurrency is one too high': edit('engine/jobs/dispatch', 'each.maxConcurrency', 'each.maxConcurrency + 1'),
  'the rate limit spends nothing': edit('engine/jobs/dispatch', 'bucket.spend(grant.cells.length, steadyMs);', ''),
  'the jobs of a dead consumer stay with it': edit(
    'engine/jobs/leases',
    '|| !this.#context.isAlive(consumer.holder)',
    '',
  ),
  'a once-only batch in doubt is dissolved when its forwarder dies': edit(
    'engine/batches/leases',
    '!batch.onceOnly &&',
    '',
  ),
  'a tick does not store the next time': edit(
    'engine/schedules/scheduler',
    '{ ...schedule, nextAt, setAt: nowMs }',
    '{ ...schedule, nextAt: tickAt + 500 }',
  ),
  'dedupeMs ends with its job': edit(
    'engine/keys/dedupe-keys',
    '[first, ticket, second, untilAt]',
    '[first, ticket, second, 0]',
  ),
  'a duplicate costs a prefetched job its place': edit(
    'engine/jobs/offer',
    'position = leases.length - 1',
    'position = leases.findIndex(({ cell }) => cell === this.#cell)',
  ),
  'an idle engine polls': edit('engine/loop', 'engine.maySleepMs()', '0'),
  'messages after a large one are not found': edit(
    'wal/block-writer',
    'block.lowest = Math.min(block.lowest, ticketAt(region, from));',
    '',
  ),

  // In a handoff.
  'a read whose reply was lost skips a part': edit(
    'engine/handoff/leaving',
    ' || this.#standstill.partCount !== number',
    '',
  ),
  'a part that could not be written counts as safe': edit(
    'client/handoff/leaver',
    'await uploads.shift();',
    'await uploads.shift().catch(() => {});',
  ),
  'a parcel is passed on without what was taken of it': edit(
    'client/handoff/holdings',
    'parts: left,',
    'parts: left.map((part) => ({ ...part, takenCounts: undefined })),',
  ),
  'the rest of a parcel does not wait for its start': edit(
    'client/handoff/holdings',
    'holder, after, parts',
    'holder, parts',
  ),
  'a hold is not renewed while it waits for room': edit(
    'client/handoff/agent',
    'if (this.#isRenewing ||',
    'if (true ||',
  ),
  'a holder is taken for dead too soon': edit('client/handoff/holdings', 'nowMs - sinceMs >= SILENT_MS', 'true'),
  'a batch in doubt is taken in without its name': edit(
    'engine/handoff/taking',
    'const { batch, count } = piece;',
    'const { batch = undefined, count } = { count: piece.count };',
  ),
  'dead letters are taken in as waiting': edit(
    'engine/handoff/taking',
    "piece.kind === 'dead' ? 'dead' : 'messages'",
    "'messages'",
  ),
  'the ends of children are not handed over': edit(
    'engine/handoff/reading',
    'yield* readChildEnds(context, catalog, part);',
    '',
  ),
  'a message that was taken in is not found by its id': edit(
    'engine/handoff/taking',
    'queue.origins.add(firstTicket, origins);',
    '',
  ),
};
