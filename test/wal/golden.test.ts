// A failure here means that stored bytes have changed. Raise FORMAT_VERSION and keep reading the old form.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { formatEnd } from '../../dist/base/family.js';
import { FORMAT_VERSION } from '../../dist/base/format.js';
import { aligned, Region } from '../../dist/base/region.js';
import { writeIdentity } from '../../dist/folder/folder.js';
import { Board } from '../../dist/ipc/board.js';
import { verify } from '../../dist/recovery/index.js';
import { Control } from '../../dist/ring/control.js';
import { formatLabels, freshExtras, Kind, queueKeyOf, writeEnvelope } from '../../dist/ring/envelope.js';
import { LaneFile } from '../../dist/ring/lane-file.js';
import { MORE, writeRecordHeader } from '../../dist/ring/record.js';
import { writeSideFile } from '../../dist/ring/side-file.js';
import { Block, progressKey } from '../../dist/wal/block.js';
import { BlockPacker } from '../../dist/wal/block-packer.js';
import { Failures } from '../../dist/wal/failures.js';
import { newFamilyRow } from '../../dist/wal/family-rows.js';
import { writeValue } from '../../dist/wal/row-format.js';
import { newQueueRow, newStoreRow } from '../../dist/wal/schema.js';
import { Seal } from '../../dist/wal/seal.js';
import { SortedRecords, wakeTimeOf } from '../../dist/wal/sorted-records.js';
import { Table } from '../../dist/wal/tables.js';
import { overwrite } from '../recovery/support.js';
import { ROOT } from '../support/run.js';
import { openStore, range, tempFolder } from '../support/store.js';

const SALT = 0x01020304;
const blank = (sizeBytes) => Region.of(Buffer.alloc(sizeBytes));

/** The size, then each 8 bytes that are not all zero, after their offset. */
function dump(bytes) {
  const words = range(Math.ceil(bytes.length / 8)).map((index) => [
    index * 8,
    bytes.toString('hex', index * 8, index * 8 + 8),
  ]);
  const lines = words.filter(([, hex]) => /[^0]/.test(hex)).map((word) => word.join(' '));
  return [`${bytes.length} bytes`, ...lines].join('\n');
}

function record(extras, flags = 0, ticket = 1234) {
  const region = blank(200);
  const length = writeEnvelope(region, 0, queueKeyOf('q'), 1_700_000_000_000, Kind.raw, extras, 'héllo');
  writeRecordHeader(region, 0, length | flags, ticket, [5, 6], SALT);
  return Region.of(region.bytes.subarray(0, aligned(length)));
}

test('a record', () => {
  expect(dump(record().bytes)).toMatchInlineSnapshot(`
    "48 bytes
    0 2e0000008c648665
    8 0000000000489340
    16 0500000006000000
    24 30c2cd3bf6640b43
    32 00028056febcb842
    40 68c3a96c6c6f0000"
  `);
  const counts = { dueAt: 1, expiresAt: 2, priority: -3, attempts: 4, crashes: 5, uncounted: 6 };
  expect(dump(record({ ...counts, labels: '{"name":"n"}', failure: '{}' }, MORE).bytes)).toMatchInlineSnapshot(`
    "96 bytes
    0 5c000020981641cf
    8 0000000000489340
    16 0500000006000000
    24 30c2cd3bf6640b43
    32 000a8056febcb842
    40 000000000000f03f
    48 0000000000000040
    56 fdffffff04000000
    64 050006000c000200
    72 7b226e616d65223a
    80 226e227d7b7d68c3
    88 a96c6c6f00000000"
  `);
});

test("the data file's rows", () => {
  const value = blank(200);
  const part = { key: [2, 3], rowBytes: 3, commit: 7, write: 8, bytes: Buffer.from('abc') };
  expect(dump(value.bytes.subarray(0, writeValue(value, part, SALT)))).toMatchInlineSnapshot(`
    "56 bytes
    0 53505257516eb299
    8 0300000003000200
    16 0000000000001c40
    24 0000000000002040
    32 0000000000000040
    40 0000000000000840
    48 6162630000000000"
  `);
  const block = new Block([2, 3, 4, 5, 2, 96], { region: record(), offsets: [0, 0] });
  block.states[1] = 1;
  expect(dump(block.progress())).toMatchInlineSnapshot(`
    "18 bytes
    0 0000000000005840
    8 000000000000f07f
    16 0001"
  `);
  expect(JSON.stringify(newStoreRow('ab'))).toMatchInlineSnapshot(
    `"{"format":3,"id":"ab","maxBytes":1073741824,"overflow":"reject","sequence":0,"ticket":0,"lanes":[],"boot":null,"sums":{"queueCount":0,"configuredCount":0,"backlogCount":0,"delayedCount":0,"deadCount":0,"usedBytes":0,"followingBytes":0,"droppingBytes":0,"idleBytes":0,"grownBytes":0,"resultBytes":0},"historyBytes":0}"`,
  );
  expect(JSON.stringify(newQueueRow())).toMatchInlineSnapshot(
    `"{"name":null,"backlog":{"count":0,"bytes":0},"delayed":{"count":0,"bytes":0},"dead":{"count":0,"bytes":0},"totals":{"pushed":0,"delivered":0,"retried":0,"dead":0,"dropped":0,"deduplicated":0,"residenceMs":0},"paused":false,"forwarder":null,"batches":[]}"`,
  );
});

/** Stands in for the data file, and keeps what is written to it. */
function recordingContext() {
  const written = [];
  const put = (key, bytes) => void written.push([key.join(), Buffer.from(bytes)]);
  return { written, rows: { put, replace: put, get() {} }, nextSequence: () => 77 };
}

test('a family', () => {
  const id = '00000000001-0u85blh2s40p7u';
  const ends = [
    { state: 'completed', id, value: Buffer.from('v') },
    { state: 'retried', id, failure: { name: 'E', message: 'no' } },
  ];
  const labels = formatLabels({ kin: { childOf: [1, 2, 3], parentOf: [4, 5] } });
  const flags = record({ ...freshExtras(0, 0, 0, labels), hasKin: true }).words[15];
  const pinned = [flags, labels, newFamilyRow(6, 5), ...ends.map((end) => formatEnd(end).toString('base64'))];
  expect(JSON.stringify(pinned)).toMatchInlineSnapshot(
    `"[268435456,"{\\"kin\\":{\\"childOf\\":[1,2,3],\\"parentOf\\":[4,5]}}",{"queueKey":6,"sizeBytes":0,"parents":[],"arrivedCount":0,"total":5,"completed":0,"dead":0,"gone":0},"ADAwMDAwMDAwMDAxLTB1ODVibGgyczQwcDd1dg==","gzAwMDAwMDAwMDAxLTB1ODVibGgyczQwcDd1eyJuYW1lIjoiRSIsIm1lc3NhZ2UiOiJubyJ9"]"`,
  );
});

test('the numbers of the tables', () => {
  expect(JSON.stringify(Table)).toMatchInlineSnapshot(
    `"{"STORE":0,"QUEUE":1,"BLOCK":2,"PROGRESS":3,"DELAYED":4,"DEAD":5,"EXPIRY":6,"HISTORY":7,"PART":8,"FAILURE":9,"UNMERGED":10,"LOADED":11,"BY_SIZE":12,"BY_WAKE":13,"LIMITED":14,"ORDERED":15,"LOOSE":16,"MAPPED":17,"TICKET":18,"MEMBER":19,"GROUP":20,"UNBLOCKED":21,"DEDUPE":22,"RESULT":23,"RESULT_EXPIRY":24,"SCHEDULE":25,"SCHEDULE_DUE":26,"UNADMITTED":27,"ORIGIN":28,"HANDOFF":29,"FAMILY":30,"CHILD_END":31,"SPENT_FAMILY":32}"`,
  );
});

test('a repacked block, with a jump past a finished record and one into its neighbour', () => {
  const packer = new BlockPacker();
  for (const [sequence, states] of [
    [5, [1, 0]],
    [9, [0]],
  ]) {
    const block = new Block([2, 3, 4, sequence, states.length, 96], { region: record(), offsets: states.map(() => 0) });
    block.states.set(states);
    packer.add(block);
  }
  const packed = packer.pack(12);
  expect([packed.key, progressKey(packed.key)].join(' | ')).toMatchInlineSnapshot(`"2,3,4,5,2,112,12 | 3,3,4,5,12"`);
  expect(dump(packed.region.bytes)).toMatchInlineSnapshot(`
    "112 bytes
    0 feffffff00000000
    8 2e0000008c648665
    16 0000000000489340
    24 0500000006000000
    32 30c2cd3bf6640b43
    40 00028056febcb842
    48 68c3a96c6c6f0000
    56 ffffffff04000000
    64 2e0000008c648665
    72 0000000000489340
    80 0500000006000000
    88 30c2cd3bf6640b43
    96 00028056febcb842
    104 68c3a96c6c6f0000"
  `);
  expect(dump(packed.progress())).toMatchInlineSnapshot(`
    "18 bytes
    0 0000000000005840
    8 000000000000f07f"
  `);
});

test('a row of delayed messages, by due time and then by ticket', () => {
  const context = recordingContext();
  const tally = { count: 0, bytes: 0 };
  const delayed = new SortedRecords(context, [Table.DELAYED, 3], tally, wakeTimeOf);
  const extras = { expiresAt: 0, priority: 0, attempts: 0, crashes: 0, uncounted: 0, labels: '', failure: '' };
  const records = [2000, 1000, 1000].map((dueAt, index) => record({ ...extras, dueAt }, 0, 30 - index));
  for (const region of records) delayed.add(region, 0, region.bytes.length);
  delayed.flush();
  const [[key, bytes]] = context.written;
  expect(key).toMatchInlineSnapshot(`"4,3,1000,28,3,240,77,2000,30"`);
  expect(bytes).toEqual(Buffer.concat(records.toReversed().map((region) => region.bytes)));
  expect(JSON.stringify(tally)).toMatchInlineSnapshot(
    `"{"count":3,"bytes":240,"tail":[1000,28,3,240,77,2000,30],"highestOrder":2000,"widestSpan":1000}"`,
  );
});

test("a dead letter's reference to its error, and the rows that hold that", () => {
  const context = recordingContext();
  const failures = new Failures(context, 3, { ...newQueueRow(), dead: { count: 1 } });
  const failure = { name: 'Error', message: 'no', stack: 'Error: no\n    at handler' };
  expect(failures.add(failure, 1_700_000_000_000, Infinity)).toMatchInlineSnapshot(`"AGjlz4sBuIz/KfaB"`);
  failures.flush();
  expect(context.written.map((row) => row.join(' ')).join('\n')).toMatchInlineSnapshot(`
    "9,3,25249682589557 {"text":"Error: \\n    at handler","count":1}
    9,3,142894266551480 {"text":"{\\"name\\":\\"Error\\",\\"message\\":\\"no\\"}","stack":25249682589557,"messageAt":7,"count":1}"
  `);
});

test('the other files', () => {
  const folder = tempFolder();
  const dumpOf = (name) => dump(readFileSync(join(folder, name)));
  for (const name of ['lanes', 'side']) mkdirSync(join(folder, name));

  writeIdentity(folder, 'ab');
  expect(readFileSync(join(folder, 'spillway.json'), 'utf8')).toBe('{"format":3,"id":"ab"}\n');

  const control = new Control(folder, SALT);
  control.takeTickets(9);
  const store = {
    maxBytes: 1,
    usedBytes: 2,
    droppableBytes: 3,
    yieldedBytes: 4,
    dropsOldest: true,
  };
  const queue = {
    usedBytes: 1,
    backlogBytes: 2,
    maxBytes: 3,
    borrowedBytes: 4,
    overflow: 'reject',
    reader: 1,
  };
  const fullest = { name: 'q', state: 'dead', usedBytes: 6 };
  control.publishLimits({ store, queues: new Map([[16, queue]]), fullest, isFirst: true }, 2, () => {});
  control.loads.tell(1, 2, 3, 4);
  const job = { holder: 1, pid: 2, consumer: 3, queueKey: 4, rank: 5, sequence: 6, index: 7, solo: true };
  new Board(control.spare).offer(1, 8, job);
  control.close();
  expect(dumpOf('ring')).toMatchInlineSnapshot(`
    "2359296 bytes
    0 5350524703000000
    8 0100000000000000
    16 0403020100000000
    128 0900000000000000
    256 0200000001000000
    264 0100000000000000
    384 0200000000000000
    392 0100000000000000
    2048 000000000000f03f
    2056 0000000000000040
    2064 0000000000000840
    2072 0000000000001040
    2080 000000000000f03f
    2088 0000000000001840
    2096 0000000000003b40
    2104 7b226e616d65223a
    2112 2271222c22737461
    2120 7465223a22646561
    2128 64227d0000000000
    4096 0200000000000000
    4136 0000000000000040
    4144 0000000000000840
    4152 0000000000001040
    65576 41000000139ec51a
    65584 0100000002000000
    65592 0300000007800500
    65600 0000000000001840
    65608 0000000000001040
    1572992 0000000000003040
    1704576 000000000000f03f
    1704584 0000000000000040
    1704592 0000000000000840
    1704600 0000000000001040
    1704608 0000000000001440"
  `);

  const lane = new LaneFile(folder, 0, 65_536);
  lane.writeHeader();
  lane.release({ position: 48, ticket: 9 });
  lane.lane.setTail(96);
  lane.lane.frames.words[0] = -1;
  lane.close();
  expect(dumpOf('lanes/0.lane')).toMatchInlineSnapshot(`
    "131072 bytes
    0 53504c4e03000000
    8 0100000000000000
    16 0000010000000000
    24 ac9596ef00000000
    32 0000000000004840
    40 0000000000002240
    65280 6000000000000000
    65408 3000000000000000
    65416 0000000001000000
    65536 ffffffff00000000"
  `);

  writeSideFile(folder, { lane: 0, ticket: 9 }, blank(8));
  expect(dumpOf('side/0-9')).toMatchInlineSnapshot(`
    "8 bytes
    0 5350534403000000"
  `);

  const seal = new Seal(folder, 2);
  seal.renew({ fileNumber: 3, sizeBytes: 4, modifiedAtMs: 5 });
  seal.noteCommit(6, 7);
  seal.noteDamage();
  seal.close();
  expect(dumpOf('data.seal')).toMatchInlineSnapshot(`
    "65536 bytes
    0 5350534c03000000
    8 0100000000000000
    24 0100000001000000
    32 0200000000000000
    40 0000000000000840
    48 0000000000001040
    56 0000000000001440
    64 0000000000001840
    72 0000000000001c40"
  `);
});

const GOLDEN = range(FORMAT_VERSION, 1).flatMap((format) => [false, true].map((isDamaged) => ({ format, isDamaged })));

test.each(GOLDEN)(
  'a store of format $format opens with all that it held, damaged: $isDamaged',
  async ({ format, isDamaged }) => {
    const path = tempFolder();
    execFileSync('tar', ['-xzf', join(ROOT, `test/wal/golden/format-${format}.tar.gz`), '--no-same-owner', '-C', path]);
    expect(await verify(path)).toMatchObject({ ok: true, messageCount: 9 });
    if (isDamaged) overwrite(join(path, 'data.mdb'), 0, Buffer.alloc(8192));

    const { store, events } = await openStore({ path });
    const jobs = store.queue('jobs');
    expect(await store.stats()).toMatchObject({
      maxBytes: 5_000_000,
      queues: { jobs: { waiting: 2, delayed: 1, dead: 1, paused: true }, mixed: { waiting: 5 } },
    });
    expect(await jobs.peek()).toMatchObject([
      { data: { to: 'Zoë' }, priority: -1, name: 'mail', headers: { trace: '1' } },
      { data: 'waiting' },
      { data: 'delayed', state: 'delayed' },
    ]);
    expect(JSON.stringify(await jobs.deadLetters())).toContain('golden failure');
    expect((await jobs.history()).map(({ outcome }) => outcome)).toEqual(['failed', 'completed']);
    const mixed = (await store.queue('mixed').peek()).map(({ data }) => data);
    expect(mixed).toEqual([new Date(0), 'p'.repeat(20_000), Buffer.of(1, 2, 3), 'in lane.', 's'.repeat(40_000)]);
    expect(events.error).toHaveLength(isDamaged ? 1 : 0);
  },
);
