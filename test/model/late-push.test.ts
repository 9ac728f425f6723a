import { expect, onTestFinished, test } from 'vitest';
import { Rig, statsCall } from './rig.js';

test('a flush does not pass for done if a failed commit left a push that a turn had overtaken', async () => {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.turn();
  const client = rig.connect(1);
  const { control } = client.producer;
  const takeTickets = control.takeTickets.bind(control);
  control.takeTickets = (count) => {
    const ticket = takeTickets(count);
    rig.turn(statsCall());
    return ticket;
  };
  expect(rig.push(client, 'q', 10)).toBeDefined();

  rig.rows.transact = () => {
    throw Object.assign(new Error('EIO: i/o error, write'), { code: 'EIO', errno: -5, syscall: 'write' });
  };
  rig.turn();
  delete rig.rows.transact;

  const flush = rig.keepAsking('flush', {});
  rig.turn();
  expect(client.producer.isTakenUpTo(client.producer.position)).toBe(false);
  expect(flush).toMatchObject({ reply: undefined, error: { message: expect.stringContaining('EIO') } });
});
