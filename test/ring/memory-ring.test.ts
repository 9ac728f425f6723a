import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import fc from 'fast-check';
import { RingReader, RingWriter } from 'spillway/ring';
import { expect, onTestFinished, test, vi } from 'vitest';
import { CURSORS_BYTES, Lane, LaneWriter } from '../../dist/ring/lane.js';

test('a tiny ring behaves as a list, over many laps', () => {
  const step = fc.oneof(fc.uint8Array({ maxLength: 56 }), fc.constant('read'));
  const property = fc.property(fc.array(step, { maxLength: 300, size: 'max' }), (steps) => {
    const buffer = new SharedArrayBuffer(768);
    const [writer, reader, model] = [new RingWriter(buffer), new RingReader(buffer), []];
    for (const each of steps) {
      if (each === 'read') expect(reader.tryRead()).toEqual(model.shift());
      else if (writer.tryWrite(each)) model.push(Buffer.from(each));
      else expect(model).not.toEqual([]);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test('racing writers lose, tear and reorder nothing', async () => {
  const [lanes, count] = [3, 100_000];
  const buffer = new SharedArrayBuffer(16_384);
  const workers = [0, 1, 2].map(
    (id) => new Worker(new URL('ring-writer.mjs', import.meta.url), { workerData: { buffer, lanes, id, count } }),
  );
  const exits = workers.map((worker) => once(worker, 'exit'));
  const reader = new RingReader(buffer, { lanes });
  const next = [0, 0, 0];
  let faults = 0;
  while (next.some((seen) => seen < count) && reader.wait(20_000)) {
    reader.read((bytes, start, end) => {
      const sequence = next[bytes[start]]++;
      const whole =
        end - start === 5 + (sequence % 90) && bytes.subarray(start + 5, end).every((b) => b === sequence % 256);
      if (bytes.readUInt32LE(start + 1) !== sequence || !whole) faults++;
    });
  }
  expect({ next, faults }).toEqual({ next: [count, count, count], faults: 0 });
  await Promise.all(exits);
});

test.each([2 ** 31, 2 ** 32, 2 ** 40])('a lane keeps its place across position %d', (boundary) => {
  const lane = new Lane(new SharedArrayBuffer(CURSORS_BYTES + 384), 0, 384);
  lane.setHead(boundary - 64);
  lane.setTail(boundary - 64);
  for (let round = 0; round < 50; round++) {
    const writer = new LaneWriter(lane);
    expect(writer.claim(40)).toBeGreaterThanOrEqual(40);
    writer.publish(40);
    expect(lane.tail(lane.head())).toBe(writer.position);
    expect(writer.position % 384).toBe(writer.offset % 384);
    lane.setHead(writer.position);
  }
  expect(lane.head()).toBeGreaterThan(boundary + 1000);
});

test('a closed writer hands its lane and its messages on', () => {
  const buffer = new SharedArrayBuffer(4096);
  const first = new RingWriter(buffer);
  first.tryWrite(Buffer.from('one'));
  expect(() => new RingWriter(buffer)).toThrow(expect.objectContaining({ code: 'ERR_TOO_MANY_LANES' }));
  first.close();
  expect(() => first.tryWrite(Buffer.from('x'))).toThrow(expect.objectContaining({ code: 'ERR_CLOSED' }));
  new RingWriter(buffer).tryWrite(Buffer.from('two'));
  const reader = new RingReader(buffer);
  expect([reader.tryRead(), reader.tryRead(), reader.tryRead()].map((each) => each?.toString())).toEqual([
    'one',
    'two',
    undefined,
  ]);
  expect(reader.wait(1)).toBe(false);
});

test('misuse is refused by name', () => {
  const buffer = new SharedArrayBuffer(4096);
  const writer = new RingWriter(buffer);
  expect(() => new RingReader(new ArrayBuffer(4096))).toThrow(/SharedArrayBuffer/);
  expect(() => new RingReader(new SharedArrayBuffer(64))).toThrow(/needs at least/);
  expect(() => new RingReader(buffer, { lanes: 2 })).toThrow(/in use with 1/);
  expect(() => writer.tryWrite('text')).toThrow(/Uint8Array/);
  expect(() => writer.tryWrite(Buffer.alloc(writer.maxMessageBytes + 1))).toThrow(/takes up to/);
  expect(writer.tryWrite(Buffer.alloc(writer.maxMessageBytes))).toBe(true);
});

test('a reader that is woken for nothing sleeps briefly again, since a writer may miss its new flag', () => {
  const buffer = new SharedArrayBuffer(768);
  const [writer, reader] = [new RingWriter(buffer), new RingReader(buffer)];
  const outcomes = ['timed-out', 'ok', 'not-equal', 'timed-out', 'ok'];
  const wait = vi.spyOn(Atomics, 'wait').mockImplementation(() => {
    if (outcomes.length === 1) writer.tryWrite(Buffer.of(1));
    return outcomes.shift();
  });
  onTestFinished(() => wait.mockRestore());
  expect(reader.wait()).toBe(true);
  expect(wait.mock.calls.map(([, , , sleepMs]) => sleepMs < 1)).toEqual([true, false, true, true, false]);
});
