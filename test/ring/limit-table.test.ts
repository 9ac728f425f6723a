import { expect, test, vi } from 'vitest';
import { Region } from '../../dist/base/region.js';
import { LimitTable, QueueLimits, SLOTS_BYTES, SUMMARY_BYTES } from '../../dist/ring/limit-table.js';

test("a push that looks while a queue's slot is half written sees no limit that it never had", () => {
  const blank = (sizeBytes) => new Region(new SharedArrayBuffer(sizeBytes), 0, sizeBytes);
  const table = new LimitTable(blank(SUMMARY_BYTES), blank(SLOTS_BYTES));
  const limitNow = () => {
    const limits = new QueueLimits();
    table.readQueue(7, limits);
    return limits.maxBytes;
  };
  const seen = [];
  const { set } = Float64Array.prototype;
  const spy = vi.spyOn(Float64Array.prototype, 'set').mockImplementation(function (...args) {
    seen.push(limitNow());
    set.apply(this, args);
  });
  table.writeQueue(7, Object.assign(new QueueLimits(), { maxBytes: 4096 }));
  spy.mockRestore();
  expect([...seen, limitNow()]).toEqual([Infinity, 4096]);
});
