import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { checkPlatform } from '../../dist/platform/system.js';
import { Control } from '../../dist/ring/control.js';
import { formatId } from '../../dist/ring/id.js';
import { Intake } from '../../dist/ring/intake.js';
import { StoreLimits } from '../../dist/ring/limit-table.js';
import { Producer } from '../../dist/ring/producer.js';
import { range, tempFolder } from '../support/store.js';

/** A ring with no engine, whose records each carry one number. */
function makeRing() {
  const folder = tempFolder();
  for (const name of ['lanes', 'side']) mkdirSync(join(folder, name));
  const control = new Control(folder, 7);
  control.limits.writeStore({ ...new StoreLimits(), maxBytes: 2 ** 40 });
  const intake = new Intake(folder, control);
  const opened = [intake, control];
  onTestFinished(() => {
    for (const each of opened) each.close();
  });
  return {
    folder,
    control,
    intake,
    producer() {
      const producer = new Producer(folder, 65_536, () => {});
      const write = (values, { length = 32, before = () => {}, maxWaitMs = 0 } = {}) => {
        const fill = (index, region, offset) => {
          before(index);
          region.floats[(offset >> 3) + 3] = values[index];
        };
        return producer.writeChain({ lengths: values.map(() => length), fill }, values.length * length, maxWaitMs);
      };
      opened.push(producer);
      return { write, close: () => producer.close() };
    },
    read(budgetBytes = Infinity) {
      const values = [];
      const sink = {
        accept: (region, offset) => values.push(region.floats[(offset >> 3) + 3]),
        damaged: () => values.push('damage'),
      };
      const harvest = intake.read(sink, budgetBytes);
      intake.release(harvest);
      intake.wipe();
      intake.removeSideFiles(harvest.sideFiles);
      return values;
    },
  };
}

test.each([0, 2 ** 31 - 500, 2 ** 32 - 500])('lanes merge in the order pushed, with tickets from %d', (first) => {
  const ring = makeRing();
  ring.control.raiseTicket(first);
  const producers = [ring.producer(), ring.producer(), ring.producer()];
  const ids = range(1000).flatMap((value) => producers[((value * value) % 7) % 3].write([value]));
  expect([...ring.read(3000), ...ring.read(3000), ...ring.read()]).toEqual(range(1000));
  expect(ids.toSorted()).toEqual(ids);
  expect(new Set(ids).size).toBe(1000);
});

test('a producer stalled between its ticket and publishing blocks nobody, and its record still arrives whole', () => {
  const ring = makeRing();
  const [slow, quick] = [ring.producer(), ring.producer()];
  const meanwhile = [];
  const before = (index) => {
    for (let lap = 0; lap < 10 && index === 1; lap++) {
      quick.write(range(500, 100));
      meanwhile.push(...ring.read());
    }
  };
  slow.write([1, 2], { before });
  expect(meanwhile).toEqual(range(10).flatMap(() => range(500, 100)));
  expect(ring.read()).toEqual([1, 2]);
});

test('a producer that dies mid-chain leaves none of it, and the next holder carries on', () => {
  const ring = makeRing();
  const dying = ring.producer();
  dying.write([1]);
  const before = (index) => {
    if (index === 2) throw new Error('killed');
  };
  expect(() => dying.write([2, 3, 4], { before })).toThrow('killed');
  dying.close();
  ring.producer().write([5]);
  expect(ring.read()).toEqual([1, 5]);
  expect(readdirSync(join(ring.folder, 'lanes'))).toHaveLength(1);
});

test('a budget never splits a chain', () => {
  const ring = makeRing();
  const producer = ring.producer();
  producer.write(range(10));
  producer.write(range(10, 10));
  expect([ring.read(1), ring.read(1)]).toEqual([range(10), range(10, 10)]);
});

test('a lane fills to its last byte, refuses at once after one wait, and resumes', () => {
  const ring = makeRing();
  const producer = ring.producer();
  for (const value of range(2048)) expect(producer.write([value])).toHaveLength(1);
  expect(producer.write([-1], { maxWaitMs: 20 })).toBe('lane-full');
  expect(producer.write([-1], { maxWaitMs: 2 ** 30 })).toBe('lane-full');
  expect(ring.read()).toEqual(range(2048));
  producer.write([7]);
  expect(ring.read()).toEqual([7]);
});

test('a chain too large for the lane goes through a side file, in its place', () => {
  const ring = makeRing();
  const producer = ring.producer();
  producer.write([0]);
  producer.write([1, 2], { length: 100_000 });
  producer.write([3]);
  expect(readdirSync(join(ring.folder, 'side'))).toHaveLength(1);
  expect(ring.read()).toEqual([0, 1, 2, 3]);
  expect(readdirSync(join(ring.folder, 'side'))).toEqual([]);
});

test('ids sort as their tickets do', () => {
  const tickets = [0, 9, 10, 31, 32, 1023, 1024, 2 ** 31, 2 ** 32 + 1, 2 ** 53 - 1];
  const ids = tickets.map((ticket) => formatId(ticket, '-x'));
  expect(ids.toSorted()).toEqual(ids);
  expect(ids.map((id) => Number.parseInt(id, 32))).toEqual(tickets);
});

test('other platforms are refused by name', () => {
  const refusal = expect.objectContaining({
    code: 'ERR_UNSUPPORTED_PLATFORM',
    message: expect.stringContaining('freebsd'),
  });
  expect(() => checkPlatform('freebsd', 'x64')).toThrow(refusal);
});
