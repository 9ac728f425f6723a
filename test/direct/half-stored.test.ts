/** What a reader has taken from its tap may be stored over several turns, or not at all while the disk is full. */
import { expect, onTestFinished, test, vi } from 'vitest';
import { Tap } from '../../dist/client/direct/tap.js';
import { DirectBatches } from '../../dist/client/forwarder/direct-batches.js';
import { CellState } from '../../dist/ipc/board.js';
import { Rig, readMessages, statsCall } from '../model/rig.js';
import { sessionOf } from './by-hand.js';

const queue = 'q';
const idsIn = (reply) => readMessages(reply).map(({ id }) => id);

/** `call` waits with an open tap. */
async function withTap(makeReader, callOf) {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.turn();
  const [client, other] = [rig.connect(1), rig.connect(2, 2 ** 25)];
  for (const each of [client, other]) for (const name of [queue, 'other']) each.declare(name);
  const session = sessionOf(rig.folder, client.producer);
  onTestFinished(() => session.lanes.close());
  const reader = makeReader(session);
  const [name, request] = callOf(client);
  const call = { name, request, tell: (reader.tap ?? reader).wake, reply() {} };
  rig.engine.submit(call);
  rig.turn();
  /** Two messages, with more between them than one turn takes in. */
  const pushApart = () => {
    const first = rig.push(other, queue, 10);
    for (let count = 0; count < 900; count++) rig.push(other, 'other', 10_000);
    return [first, rig.push(other, queue, 10)];
  };
  return { rig, client, other, reader, call, pushApart, board: session.board };
}

const takeBatch = ({ holder }, epoch, onceOnly) => [
  'takeBatch',
  { queue, holder, epoch, tapEpoch: `${epoch}t`, number: 1, count: 9, onceOnly, mayTap: true },
];
const forwarding = (onceOnly) =>
  withTap(
    (session) => new DirectBatches(session, queue, () => {}),
    (client) => takeBatch(client, 'a', onceOnly),
  );

test.each([true, false])("a dead forwarder's batch goes on whole and in order (onceOnly: %s)", async (onceOnly) => {
  const { rig, client, other, reader, call, pushApart } = await forwarding(onceOnly);
  const ids = pushApart();
  expect(reader.take({ count: 9, recordBytes: Infinity }, 'at').messages).toHaveLength(2);
  rig.engine.cancel(call);
  rig.kill(client);
  const next = rig.keepAsking(...takeBatch(other, 'b', onceOnly));
  for (let turns = 0; turns < 5 && !next.reply; turns++) rig.turn();
  expect(idsIn(next.reply)).toEqual(ids);
});

test('a forwarder that is held up as it marks a batch delivered tells the engine, which has stored the batch', async () => {
  const { rig, other, reader, board } = await forwarding(false);
  rig.push(other, queue, 10);
  const batch = reader.take({ count: 9, recordBytes: Infinity }, 'at');
  const [move, transact] = [board.move.bind(board), rig.rows.transact.bind(rig.rows)];
  let wasMarked = false;
  // The mark comes after the engine has read the cell, and before it frees it.
  vi.spyOn(board, 'move').mockImplementationOnce((...change) => {
    vi.spyOn(rig.rows, 'transact').mockImplementationOnce((work) => {
      const outcome = transact(work);
      wasMarked = move(...change);
      return outcome;
    });
    rig.turn(statsCall(queue));
    return wasMarked;
  });
  expect({ needsNoCall: reader.settle(batch, true), wasMarked }).toEqual({ needsNoCall: false, wasMarked: true });
  expect(rig.turn(statsCall(queue))[0].queues[0][1].active).toBe(1);
});

test('jobs that died together are not each blamed for having run alone', async () => {
  const settings = { count: 2, concurrency: 2, attempts: 1, maxPerSecond: Infinity, mayTap: true };
  const ask = ({ holder, pid }) => ['takeJobs', { queue, consumer: 1, holder, pid, ...settings }];
  const { rig, client, other, reader, call, pushApart } = await withTap(
    (session) => new Tap(session, queue, 1, () => {}),
    ask,
  );
  for (const _ of pushApart()) {
    const { cell, serial } = reader.take(() => false);
    expect(client.board.move(cell, serial, CellState.OFFERED, CellState.STARTED)).toBe(true);
  }
  rig.engine.cancel(call);
  rig.kill(client);
  for (let turns = 0; turns < 3; turns++) rig.turn();
  rig.turn(ask(other));
  expect(rig.turn(statsCall(queue))[0].queues[0][1]).toMatchObject({ dead: 0, totals: { retried: 2 } });
});

test.each(['put back', 'kept in doubt'])(
  'stored messages are forwarded while a batch that is %s cannot be stored',
  async (fate) => {
    const { rig, client, other, reader, call } = await forwarding(true);
    const delayed = rig.push(other, queue, 10, { delayMs: 1000 });
    rig.turn();
    const direct = rig.push(other, queue, 10);
    const { number } = reader.take({ count: 9, recordBytes: Infinity }, 'at');
    vi.spyOn(rig.rows, 'transact').mockImplementationOnce(() => {
      throw Object.assign(new Error('Input/output error'), { code: 5 });
    });
    rig.turn();
    rig.engine.cancel(call);
    rig.wallMs += 1000;
    const [name, request] = takeBatch(client, 'a', true);
    if (fate === 'kept in doubt') request.tapEpoch = 'au';
    const [, stored] = rig.turn(['rewind', request], [name, request]);
    expect(idsIn(stored)).toEqual([delayed]);

    rig.steadyMs += 1000;
    const [, again] = rig.turn(['settle', { queue, batch: stored }], [name, { ...request, number: 2 }]);
    expect(idsIn(again)).toEqual([direct]);
    expect(again).toMatchObject(fate === 'put back' ? { epoch: 'a', number: 2 } : { epoch: 'at', number });
  },
);

test("a cell of another queue, which a power cut may leave in a tap, delivers none of this one's messages", async () => {
  const { rig, client, other } = await forwarding(false);
  rig.push(other, queue, 10);
  const slot = [0, 127]
    .map((index) => sessionOf(rig.folder, client.producer).taps.slot(index))
    .find(({ owner }) => owner);
  const { firstCell } = slot;
  slot.noteUse(firstCell);
  const stale = { holder: 1, pid: 1, consumer: 0, queueKey: 5, rank: 1023, sequence: 2 ** 50, index: 0, solo: false };
  client.board.offer(firstCell, 1, stale);
  client.board.move(firstCell, 1, CellState.OFFERED, CellState.DONE);
  expect(rig.turn(statsCall(queue))[0].queues[0][1].totals).toMatchObject({ pushed: 1, delivered: 0 });
});
