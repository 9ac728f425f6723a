import { expect, test } from 'vitest';
import { DirectBatches } from '../../dist/client/forwarder/direct-batches.js';
import { queueKeyOf } from '../../dist/ring/envelope.js';
import { Table } from '../../dist/wal/tables.js';
import { sessionOf } from '../direct/by-hand.js';
import { range } from '../support/store.js';
import { cutPower, snapshot } from './power-cut.js';
import { quickFolder, recordsIn, SteppedStore } from './stepped-store.js';
import { seededRandom, text } from './support.js';

const QUEUE_ROW = [Table.QUEUE, queueKeyOf('q')];

/** A once-only forwarder on the first lane's thread, which sends all that is stored and then waits with its tap. */
function startForwarder(store, epoch, apply) {
  const [producer] = store.producers;
  const session = sessionOf(store.folder, producer);
  const direct = new DirectBatches(session, 'q', () => {});
  let isWaiting = false;
  let number = 0;
  const reply = ({ records, ...batch }) => {
    apply(batch, recordsIn(Buffer.concat(records)));
    store.engine.submit({ name: 'settle', request: { queue: 'q', batch }, reply() {} });
    isWaiting = false;
  };
  return {
    direct,
    lanes: session.lanes,
    catchUp() {
      do {
        const request = {
          queue: 'q',
          epoch,
          tapEpoch: `${epoch}d`,
          holder: producer.holder,
          number: ++number,
          count: 50,
          onceOnly: true,
          mayTap: true,
        };
        if (!isWaiting) store.engine.submit({ name: 'takeBatch', request, reply, tell: direct.tap.wake });
        isWaiting = true;
        store.turn();
        store.turn();
      } while (!isWaiting);
    },
  };
}

test.each(range(2))(
  'seed %i: a trickle arrives once and in order through power cuts, and all of it that was flushed',
  async (seed) => {
    const random = seededRandom(seed);
    const folder = quickFolder();
    const [applied, arrived, flushed] = [new Map(), [], []];
    let skippedCount = 0;
    const apply = ({ epoch, number }, messages) => {
      if (number <= (applied.get(epoch) ?? -1)) return void skippedCount++;
      applied.set(epoch, number);
      arrived.push(...messages.map(({ id }) => id));
    };
    let pushedCount = 0;
    for (const life of range(10)) {
      const store = await SteppedStore.open(folder, 2);
      const { direct, lanes, catchUp } = startForwarder(store, `e${life}`, apply);
      catchUp();
      expect(flushed.filter((id) => !arrived.includes(id))).toEqual([]);
      const snapshots = [snapshot(folder)];
      const journals = store.producers.map((producer) => producer.newJournal());
      const unflushed = [[], []];
      for (let steps = Math.floor(random() * 80); steps > 0; steps--) {
        const lane = Math.floor(random() * 2);
        unflushed[lane].push(...store.push([text(pushedCount++, 20 + Math.floor(random() * 600))], 'q', lane));
        if (random() < 0.1) {
          await journals[lane].write(store.producers[lane].position);
          flushed.push(...unflushed[lane].splice(0));
        }
        const batch = random() < 0.5 && direct.take({ count: 3 }, `e${life}d`);
        // The power may fail before the last batch arrives, or before its reply does.
        if (batch && (steps > 1 || random() < 0.5)) apply(batch, batch.messages);
        if (batch && steps > 1) direct.settle(batch, true);
        if (random() < 0.03 && steps > 1) catchUp();
        if (random() < 0.1) snapshots.push(snapshot(folder));
      }
      await Promise.all(journals.map((journal) => journal.close()));
      const { rows } = store.dataFile;
      const row = rows.getJson(QUEUE_ROW);
      rows.transact(() => rows.putJson(QUEUE_ROW, { ...row, direct: { ...row.direct, boot: 'an earlier boot' } }));
      lanes.close();
      store.abandon();
      const last = snapshot(folder);
      cutPower(folder, [...snapshots, last, last], random);
    }
    expect(arrived).toEqual([...new Set(arrived)].sort());
    expect(skippedCount).toBeGreaterThan(0);
  },
);
