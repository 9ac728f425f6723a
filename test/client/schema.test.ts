import { expect, test } from 'vitest';
import { z } from 'zod';
import { openStore } from '../support/store.js';

const schema = z.object({
  to: z.string().transform((text) => text.toUpperCase()),
  tags: z.array(z.string()).optional(),
});
const encoded = (value) => ({ codec: 'json', bytes: Buffer.from(JSON.stringify(value)) });

test('every way of pushing refuses a value that fails the schema, and stores nothing', async () => {
  const { store } = await openStore();
  const earlier = store.queue('emails');
  const queue = store.queue('emails', { schema });
  const both = store.fanOut(['other', queue]);
  const [good, bad] = [
    { to: 'ada', extra: 1 },
    { to: 'ada', tags: ['a', 7] },
  ];
  const ways = [
    () => queue.push(bad),
    () => queue.tryPush(bad, { priority: 1 }),
    () => queue.pushMany([good, bad]),
    () => queue.pushEncoded([encoded(good), encoded(bad)]),
    () => queue.request(bad),
    () => queue.schedule('often', { everyMs: 1000 }, bad),
    () => earlier.push(bad),
    () => store.queue('emails', { codec: 'msgpack' }).push(bad),
    () => both.push(bad),
    () => both.tryPush(bad),
    () => both.pushMany([good, bad]),
  ];
  for (const way of ways) {
    await expect(async () => way(), String(way)).rejects.toMatchObject({
      code: 'ERR_SCHEMA',
      message: expect.stringMatching(/^The value fails the schema of "emails": "tags\.1: .*Nothing was stored\.$/),
      issues: [{ path: ['tags', 1] }],
    });
  }
  expect([await queue.peek(), await queue.schedules(), await store.queue('other').peek()]).toEqual([[], [], []]);

  queue.push(good);
  queue.pushEncoded([encoded(good)]);
  expect((await queue.peek()).map(({ data }) => data)).toEqual([good, good]);
  expect(store.queue('other').push(bad)).toBeTypeOf('string');
});

test('an async schema, and what is no schema, are refused', async () => {
  const { store } = await openStore();
  const queue = store.queue('emails', { schema: z.string().refine(async () => true) });
  expect(() => queue.push('ada')).toThrow(/returned a promise, which a push cannot wait for/);
  expect(await queue.peek()).toEqual([]);
  for (const wrong of [{}, null, 'string', () => true])
    expect(() => store.queue('emails', { schema: wrong })).toThrow(/schema must be a Standard Schema/);
});
