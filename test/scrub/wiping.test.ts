import { expect, test } from 'vitest';
import { CURSORS_BYTES, Lane, LaneWriter } from '../../dist/ring/lane.js';
import { openStore, range } from '../support/store.js';

test('a writer gets room back only once it is wiped, also by the next reader', () => {
  const memory = new SharedArrayBuffer(CURSORS_BYTES + 64);
  const lane = new Lane(memory, 0, 64);
  const writer = new LaneWriter(lane);
  const write = (byte) => {
    if (writer.claim(16) === 0) return false;
    lane.frames.bytes.fill(byte, writer.offset, writer.offset + 16);
    writer.publish(16);
    return true;
  };
  const frames = () => range(4).map((index) => Math.max(...lane.frames.view(index * 16, index * 16 + 16)));
  expect([1, 2, 3, 4, 5].map(write)).toEqual([true, true, true, true, false]);
  lane.pass(48);
  expect(write(5)).toBe(false);
  new Lane(memory, 0, 64).wipePassed();
  expect(frames()).toEqual([0, 0, 0, 4]);

  expect([5, 6].map(write)).toEqual([true, true]);
  lane.pass(64);
  lane.pass(80);
  lane.wipePassed();
  expect(frames()).toEqual([0, 6, 0, 0]);
});

test("a queue's limit holds when the lane is wiped while a push counts what is in it", async () => {
  const { store } = await openStore();
  const queue = store.queue('q', { codec: 'raw', maxBytes: 4096 });
  await queue.stats();
  const { producer } = store.constructor.handleOf(store).session;
  const visitUnread = producer.visitUnread.bind(producer);
  queue.push('x'.repeat(3000));
  producer.visitUnread = (from, visit) => {
    while (producer.frames.bytes.includes('xxxx'));
    visitUnread(from, visit);
  };
  expect(queue.tryPush(Buffer.alloc(3000))).toBeUndefined();
});
