import fc from 'fast-check';
import { expect, test } from 'vitest';
import { aligned, Region } from '../../dist/base/region.js';
import { Kind, PLAIN_HEADER_BYTES, writeEnvelope } from '../../dist/ring/envelope.js';
import { intactSize, sizeAt, writeRecordHeader } from '../../dist/ring/record.js';
import { compareKeys } from '../../dist/wal/keys.js';
import { LOST, parseRecordRow } from '../../dist/wal/record-row.js';
import { readValue, statedSize, VALUE_MAX_BYTES, writeValue } from '../../dist/wal/row-format.js';
import { Table } from '../../dist/wal/tables.js';

const SALT = 0x5eed;
const QUEUE = 77;
const RUNS = { seed: 1, numRuns: 1000 };
const anyBody = fc.uint8Array({ maxLength: 200 });
const anyFlips = fc.array(fc.record({ at: fc.nat(), bits: fc.integer({ min: 1, max: 255 }) }), {
  minLength: 1,
  maxLength: 5,
});

function record(body, ticket, salt = SALT) {
  const region = Region.of(Buffer.alloc(aligned(PLAIN_HEADER_BYTES + body.length)));
  writeRecordHeader(region, 0, writeEnvelope(region, 0, QUEUE, 0, Kind.bytes, undefined, body), ticket, [1, 2], salt);
  return region.bytes;
}

function flipped(bytes, flips) {
  const copy = Buffer.from(bytes);
  for (const { at, bits } of flips) copy[at % copy.length] ^= bits;
  return copy;
}

function recordsOf(records, bytes) {
  const key = [Table.BLOCK, QUEUE, 0, 1, records.length, Buffer.concat(records).length];
  const { region, offsets } = parseRecordRow(key, { bytes, intact: false }, SALT);
  expect(offsets).toHaveLength(records.length);
  return offsets.map((at) => (at === LOST ? undefined : region.bytes.subarray(at, at + sizeAt(region, at))));
}

test('a record is accepted exactly if it is whole, unchanged and from this store', () => {
  const sizeOf = (bytes, salt = SALT) => intactSize(Region.of(bytes), 0, bytes.length, salt);
  fc.assert(
    fc.property(anyBody, anyFlips, fc.nat(), (body, flips, cut) => {
      const bytes = record(body, 5);
      const damaged = flipped(bytes, flips);
      expect(sizeOf(damaged)).toBe(damaged.equals(bytes) ? bytes.length : 0);
      expect([sizeOf(bytes), sizeOf(bytes, SALT + 1)]).toEqual([bytes.length, 0]);
      expect(sizeOf(bytes.subarray(0, cut % bytes.length))).toBe(0);
    }),
    RUNS,
  );
});

test('a value reads back as it was written, and not at all once changed or cut', () => {
  const anyKey = fc.array(fc.maxSafeNat(), { minLength: 2, maxLength: 8 });
  fc.assert(
    fc.property(anyKey, anyBody, anyFlips, fc.nat(), (key, body, flips, cut) => {
      const part = { key, rowBytes: body.length, commit: 9, write: 3, bytes: Buffer.from(body) };
      const target = Region.allocate(VALUE_MAX_BYTES);
      const value = target.bytes.subarray(0, writeValue(target, part, SALT));
      const damaged = flipped(value, flips);
      expect(statedSize(value, 0)).toBe(value.length);
      expect(readValue(Region.of(value), SALT)).toEqual(part);
      expect(readValue(Region.of(damaged), SALT)).toEqual(damaged.equals(value) ? part : undefined);
      expect(readValue(Region.of(value.subarray(0, cut % value.length)), SALT)).toBeUndefined();
    }),
    RUNS,
  );
});

test('a damaged block gives exactly the records that were not hit, none at a lower index than its own', () => {
  fc.assert(
    fc.property(fc.array(anyBody, { minLength: 1, maxLength: 30 }), anyFlips, fc.nat(), (bodies, flips, cut) => {
      const records = bodies.map((body, ticket) => record(body, ticket));
      const whole = Buffer.concat(records);
      const damaged = flipped(whole, flips).subarray(0, cut % 3 ? whole.length : cut % whole.length);
      const found = recordsOf(records, damaged);
      const spared = records.filter((bytes) => damaged.includes(bytes));
      expect(found.filter(Boolean)).toEqual(spared);
      const indexIn = (list, bytes) => list.findIndex((other) => other?.equals(bytes));
      expect(spared.filter((bytes) => indexIn(found, bytes) < indexIn(records, bytes))).toEqual([]);
    }),
    RUNS,
  );
});

test("arbitrary bytes, or another store's record inside a message, give no record", () => {
  fc.assert(
    fc.property(fc.uint8Array({ maxLength: 400 }), (bytes) => {
      const carrier = record(record(bytes, 1, SALT + 1), 2);
      expect(recordsOf([carrier], flipped(carrier, [{ at: 4, bits: 1 }]))).toEqual([undefined]);
      expect(recordsOf([carrier], Buffer.from(bytes))).toEqual([undefined]);
      expect(readValue(Region.of(bytes), SALT)).toBeUndefined();
    }),
    RUNS,
  );
});

test('keys compare field by field, and a prefix comes first', () => {
  const sorted = [[0], [0, 0], [0, 0, -Infinity], [0, 1], [2, 1, 9], [2, 1, 10], [Infinity]];
  expect(sorted.toReversed().sort(compareKeys)).toEqual(sorted);
  expect(sorted.map((key) => compareKeys(key, [...key]))).toEqual(sorted.map(() => 0));
});
