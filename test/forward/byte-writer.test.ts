import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Region } from '../../dist/base/region.js';
import { RecordMessage } from '../../dist/client/messages.js';
import { ByteWriter, sizeOf, textOf } from '../../dist/destinations/byte-writer.js';
import { toTargetOf } from '../../dist/destinations/http/head.js';
import { toRequests } from '../../dist/destinations/http/requests.js';
import { isHarmlessJson } from '../../dist/destinations/laravel/php.js';
import { Kind, newRecord } from '../../dist/ring/envelope.js';
import { sizeAt, writeRecordHeader } from '../../dist/ring/record.js';

const SEEDED = { seed: 14, numRuns: 300 };
const EXTRAS = { dueAt: 0, expiresAt: 0, priority: 0, attempts: 0, crashes: 0, uncounted: 0, failure: '' };

/** As a forwarder gets them. Labels leave a body unaligned. */
function stored(entries) {
  const records = entries.map(({ body = '0', ticket = 0, nonce = [1, 2], labels }) => {
    const record = newRecord(1, 0, Kind.json, labels && { ...EXTRAS, labels }, body);
    writeRecordHeader(record, 0, record.words[0], ticket, nonce, 0);
    return record.bytes;
  });
  const region = Region.of(Buffer.concat(records));
  let end = 0;
  return records.map(() => {
    const offset = end;
    end += sizeAt(region, offset);
    return new RecordMessage(region, offset);
  });
}

test('ids, bodies, text and numbers are written exactly, however little room there was', () => {
  const entry = fc.record({
    // Many of these, taken eight at a time, are a NaN.
    body: fc.uint8Array({ maxLength: 300, size: 'max', min: 0xf0 }),
    ticket: fc.maxSafeNat(),
    nonce: fc.tuple(fc.integer(), fc.integer()),
    labels: fc.option(fc.string({ minLength: 1 }), { nil: undefined }),
    text: fc.string({ unit: 'binary' }),
  });
  const property = fc.property(fc.array(entry, { maxLength: 8 }), fc.nat(500), (entries, roomBytes) => {
    const writer = new ByteWriter(roomBytes);
    const expected = stored(entries).flatMap((message, index) => {
      const { body, text, ticket } = entries[index];
      writer.addId(message);
      writer.addBody(message);
      writer.addText(text);
      writer.addDigits(ticket);
      expect([sizeOf(message), textOf(message)]).toEqual([body.length, Buffer.from(body).toString()]);
      return [message.id, body, text, String(ticket)].map((part) => Buffer.from(part));
    });
    expect(writer.bytes.toString('hex')).toBe(Buffer.concat(expected).toString('hex'));
  });
  fc.assert(property, SEEDED);
});

test("what is derived from a message is written with its own id and bytes, not the message's", () => {
  const [message] = stored([{ body: '"as it was stored"' }]);
  const derived = Object.create(message, { id: { value: 'mine' }, bytes: { value: Buffer.from(' and changed') } });
  const wrapped = new Proxy(message, {
    get(target, key, receiver) {
      const value = (Object.hasOwn(derived, key) ? derived : target)[key];
      return value === target ? receiver : value;
    },
  });
  for (const each of [derived, wrapped]) {
    const writer = new ByteWriter(0);
    writer.addId(each);
    writer.addBody(each);
    expect(String(writer.bytes)).toBe('mine and changed');
  }
});

test('the requests of a batch hold each value once, in order, at its own URL, however it was spaced', () => {
  const entry = fc.record({ value: fc.jsonValue({ maxDepth: 2 }), spacing: fc.constantFrom('', '\t', '\r\n') });
  const settings = fc.record({
    batch: fc.constantFrom('ndjson', 'array'),
    partCount: fc.integer({ min: 1, max: 5 }),
    url: fc.constantFrom('http://127.0.0.1/', ({ bytes }) => `http://127.0.0.1/${bytes.length % 2}`),
  });
  const property = fc.property(fc.array(entry, { minLength: 1 }), settings, (entries, { batch, partCount, url }) => {
    const messages = stored(entries.map(({ value, spacing }) => ({ body: JSON.stringify(value, null, spacing) })));
    const arrivals = toRequests(messages, { targetOf: toTargetOf(url), batch }, partCount).flatMap(
      ({ body, target, messages: own }) => {
        const lines = String(body).split(/[\r\n]/);
        const values =
          batch === 'array' ? JSON.parse(String(body)) : lines.slice(0, -1).map((line) => JSON.parse(line));
        expect(values).toHaveLength(own.length);
        return values.map((value) => [`http://127.0.0.1${target.path}`, value]);
      },
    );
    expect(arrivals).toEqual(messages.map((each) => [typeof url === 'string' ? url : url(each), each.data]));
  });
  fc.assert(property, SEEDED);
});

test('each choice of stored messages has an Idempotency-Key of its own', () => {
  const places = [0, 1, 2, 3, 5, 6].map((ticket) => ({ ticket }));
  const messages = stored(places.toSpliced(2, 0, { ticket: 1, nonce: [1, 3] }));
  const keys = Array.from({ length: 2 ** messages.length - 1 }, (_, choice) => {
    const chosen = messages.filter((_, index) => ((choice + 1) >> index) & 1);
    return toRequests(chosen, { targetOf: toTargetOf('http://127.0.0.1/'), batch: 'array' }, 1)[0].idempotencyKey;
  });
  expect(new Set(keys).size).toBe(keys.length);
});

test('bytes go to Laravel unread only if they are one JSON value with nothing that PHP would change', () => {
  const isHarmless = (body) => isHarmlessJson(stored([{ body }])[0]);
  const piece = fc.constantFrom(...'{}[]",:\\-.0 1e\n'.split(''), 'null', '"a":', '"é"', '\\u', '1234567');
  const changed = fc
    .tuple(fc.json({ maxDepth: 3 }), fc.nat(40), fc.nat(2), fc.array(piece, { maxLength: 2 }))
    .map(([json, at, cut, pieces]) => json.slice(0, at) + pieces.join('') + json.slice(at + cut));
  const passed = fc.sample(changed, { ...SEEDED, numRuns: 20_000 }).filter(isHarmless);
  expect(passed.length).toBeGreaterThan(1000);
  for (const json of passed) JSON.parse(json);

  expect(['{"a":[1,-0.5,{"b":"é\\n"}],"c":{}}', '[]', '99999999999999'].filter(isHarmless)).toHaveLength(3);
  const harmful = ['"\\ud83d"', '100000000000000', '1e15', '[1,]', '{"a":1,}', '1\n', '', Buffer.from([34, 255, 34])];
  expect(harmful.filter(isHarmless)).toEqual([]);
});
