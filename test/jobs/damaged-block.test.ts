import { expect, test } from 'vitest';
import { Table } from '../../dist/wal/tables.js';
import { range } from '../support/store.js';
import { idsOf, rigged } from './rigged.js';

test('damage to a finished job and to a waiting one of the same block is reported once, and their group goes on', async () => {
  const { rig, push, run, finish } = await rigged();
  range(3).forEach(() => void push());
  push({ group: 'g' });
  const [last, next] = [push(), push({ group: 'g' })];
  run({ count: 3 }).forEach(finish);
  rig.turn(['flush', {}]);
  const { rows } = rig;
  rows.transact(() => {
    const [key] = rows.keys([Table.BLOCK], [Table.BLOCK + 1], 1);
    const bytes = Buffer.from(rows.get(key).bytes);
    for (const at of [bytes.indexOf('xxx'), bytes.indexOf('"group"')]) bytes[at]++;
    // With the wrong salt, the row's checksum fails as it does after damage.
    rows.salt++;
    rows.put(key, bytes);
    rows.salt--;
  });
  rig.restart();
  const seen = range(4).flatMap(() => idsOf(run({ count: 1 }).filter(finish)));
  expect(seen).toEqual(expect.arrayContaining([last, next]));
  expect(rig.errors).toMatchObject([{ code: 'ERR_DAMAGED', message: expect.stringContaining('may be lost') }]);
});
