import { UnrecoverableError } from 'spillway';
import { describe, expect, test } from 'vitest';
import { AT_ONCE, latch } from '../jobs/support.js';
import { grep } from '../support/grep.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { childrenIn, HOUR_MS, runParents, summaryOf, take } from './support.js';

async function openFamily(options) {
  const opened = await openStore(options);
  const usedBytes = async () =>
    Object.values((await opened.store.stats()).queues).reduce((sum, queue) => sum + queue.usedBytes, 0);
  return { ...opened, usedBytes, imports: opened.store.queue('imports'), chunks: opened.store.queue('chunks') };
}

describe('a parent runs when each child is done, dead or gone', () => {
  test('with every outcome, in the order of the children', async () => {
    const { store, imports, chunks, usedBytes } = await openFamily();
    const children = [
      { queue: chunks, value: 'late', options: { delayMs: 50 } },
      { queue: 'chunks', value: 'nothing' },
      { queue: chunks, value: 'retried' },
      { queue: chunks, value: 'dead' },
      { queue: chunks, value: 'expired', options: { delayMs: 1, ttlMs: 2, group: 'held' } },
      { queue: chunks, value: 'cancelled', options: { delayMs: HOUR_MS, dedupeKey: 'c' } },
      { queue: chunks, value: 'duplicate', options: { dedupeKey: 'c' } },
      { queue: chunks, value: 'unencodable' },
      { queue: 'elsewhere', value: 'purged' },
    ];
    chunks.push('holds the group', { group: 'held', delayMs: 50 });
    const outcome = imports.request('all', { children });
    const ids = new Map();
    const counts = [];
    imports.consume(async (job) => {
      counts.push((await imports.get(job.id)).children);
      const outcomes = await job.children();
      expect(outcomes[0].id).toBe(ids.get('late'));
      expect(outcomes[3]).toMatchObject({ id: ids.get('dead'), error: { name: 'UnrecoverableError', message: 'no' } });
      return summaryOf(outcomes);
    });
    chunks.consume(
      ({ id, data, attempt }) => {
        ids.set(data, id);
        if (data === 'dead') throw new UnrecoverableError('no');
        if (data === 'retried' && attempt === 1) throw new Error('not yet');
        return data === 'nothing' ? undefined : data === 'unencodable' ? 1n : data;
      },
      { backoff: AT_ONCE },
    );
    await chunks.cancel({ dedupeKey: 'c' });
    await chunks.onEmpty();
    expect(await imports.peek()).toMatchObject([
      { state: 'waiting', children: { total: 9, completed: 4, dead: 1, gone: 3 } },
    ]);
    expect(counts).toEqual([]);
    await store.queue('elsewhere').purge({ state: 'waiting' });
    expect(await outcome).toEqual([
      ...['late', null, 'retried', 'ERR_UNRECOVERABLE', 'ERR_JOB_GONE', 'ERR_JOB_CANCELLED', 'ERR_JOB_GONE'],
      ...['ERR_ENCODE', 'ERR_JOB_GONE'],
    ]);
    expect(counts).toEqual([{ total: 9, completed: 4, dead: 1, gone: 4 }]);
    await chunks.purge({ state: 'dead' });
    expect(await usedBytes()).toBeLessThan(1000); // The result of the request.
  });

  test('children have children, also in the queue of their parent', async () => {
    const { imports, usedBytes } = await openFamily();
    const tree = (depth) => ({
      children: depth ? range(3).map(() => ({ queue: imports, value: 1, options: tree(depth - 1) })) : [],
    });
    let rootSum = 0;
    imports.consume(async ({ data, children }) => {
      const sum = (await children()).reduce((total, { result }) => total + result, 1);
      if (data === 'root') rootSum = sum;
      return sum;
    });
    imports.push('root', tree(4));
    await imports.onEmpty();
    expect([rootSum, await usedBytes()]).toEqual([121, 0]);
  });

  test('a forwarded child ends when it is delivered, and a forwarded parent is held until then', async () => {
    const { imports, chunks } = await openFamily();
    const sent = [];
    const destination = { send: async (messages) => void sent.push(...messages.map(({ data }) => data)) };
    imports.forward(destination);
    imports.push('parent', { children: childrenIn(chunks, 2) });
    imports.push('plain');
    await expect.poll(() => sent).toEqual(['plain']);
    chunks.forward(destination);
    await expect.poll(() => sent).toEqual(['plain', 0, 1, 'parent']);
  });

  test('it also waits for its delay and its turn in its group, and its group waits for it', async () => {
    const { imports, chunks } = await openFamily();
    const first = imports.push('first', { group: 'g', delayMs: HOUR_MS });
    imports.push('done early', { group: 'g', children: childrenIn(chunks, 1) });
    imports.push('done late', { group: 'g', children: childrenIn('other', 1, { delayMs: 100, ttlMs: 101 }) });
    imports.push('last', { group: 'g' });
    const delayed = imports.push('delayed', { delayMs: HOUR_MS, children: childrenIn(chunks, 1) });
    await take(chunks, 2, (job) => job.ack('ok'));
    const running = runParents(imports);
    await imports.promote(first);
    await expect.poll(() => imports.stats()).toMatchObject({ waiting: 0, active: 0, delayed: 1 });
    await imports.promote(delayed);
    expect(await running).toEqual([
      ['first', []],
      ['done early', ['ok']],
      ['done late', ['ERR_JOB_GONE']],
      ['last', []],
      ['delayed', ['ok']],
    ]);
  });
});

describe('what happens to a family', () => {
  test.each([
    ['cancelled', (imports, id) => imports.cancel(id)],
    ['purged', (imports) => imports.purge({ state: 'waiting' })],
    ['removed with its queue', (imports) => imports.remove()],
    ['expired', (imports) => imports.onEmpty(), { ttlMs: 30 }],
  ])('the children of a parent that is %s still run, and nothing is left', async (_, remove, options = {}) => {
    const { imports, chunks, usedBytes, store } = await openFamily();
    const id = imports.push('parent', { ...options, children: childrenIn(chunks, 3) });
    await take(chunks, 1, (job) => job.ack('<secret>'));
    await remove(imports, id);
    expect((await imports.stats()).usedBytes).toBe(0);
    await take(chunks, 2, (job) => job.ack('<secret>'));
    expect([await runParents(imports), await usedBytes()]).toEqual([[], 0]);
    await store.scrub();
    expect(grep(store.path, /<secret>/g)).toEqual([]);
  });

  test('retryDead has a parent wait for the child again, even a parent that has died of its failure', async () => {
    const { imports, chunks } = await openFamily();
    const id = imports.push('parent', { children: childrenIn(chunks, 2) });
    await take(chunks, 2, (job) => (job.data === 0 ? job.bury('no') : job.ack(1)));
    await take(imports, 1, (job) => job.bury('a chunk has failed'));
    expect(await imports.deadLetters()).toMatchObject([{ children: { completed: 1, dead: 1 } }]);
    await imports.retryDead();
    await chunks.retryDead();
    const running = runParents(imports);
    await imports.stats();
    expect(await imports.get(id)).toMatchObject({ state: 'waiting', children: { completed: 1, dead: 0 } });
    await take(chunks, 1, (job) => job.ack(0));
    expect(await running).toEqual([['parent', [0, 1]]]);
  });

  test('retryDead takes a parent back from a consumer that has prefetched it', async () => {
    const { imports, chunks } = await openFamily();
    const [started, done] = [latch(), latch()];
    const seen = [];
    imports.pushMany([...range(200), 'slow']);
    imports.push('parent', { children: childrenIn(chunks, 1) });
    await take(chunks, 1, (job) => job.bury('no'));
    imports.consume(async ({ data, children }) => {
      if (data === 'parent') seen.push(summaryOf(await children()));
      if (data !== 'slow') return;
      started.open();
      await done.opened;
    });
    await started.opened;
    await chunks.retryDead();
    done.open();
    await take(chunks, 1, (job) => job.ack('ok'));
    await imports.onEmpty();
    expect(seen).toEqual([['ok']]);
  });

  test('a dead child that is purged keeps its error, and one that is retried late runs no parent again', async () => {
    const { imports, chunks, usedBytes } = await openFamily();
    imports.push('parent', { children: childrenIn(chunks, 2) });
    await take(chunks, 2, (job) => job.bury(new Error(`no ${job.data}`)));
    await chunks.cancel((await chunks.deadLetters())[0].id);
    expect(await runParents(imports)).toEqual([['parent', ['no 0', 'no 1']]]);
    await chunks.retryDead();
    await take(chunks, 1, (job) => job.ack());
    expect([await runParents(imports), await usedBytes()]).toEqual([[], 0]);
  });

  test('a retried child with a group cannot make two families wait for each other', async () => {
    const { imports: queue } = await openFamily();
    queue.push('first', { group: 'a', children: [{ queue, value: 'child', options: { group: 'b' } }] });
    await take(queue, 1, (job) => job.bury('no'));
    queue.push('second', { group: 'b', children: [{ queue, value: 'other child', options: { group: 'a' } }] });
    await queue.retryDead();
    expect((await runParents(queue)).map(([data]) => data)).toEqual(['first', 'other child', 'second', 'child']);
  });

  test.each([0, 6000])('a duplicate is discarded with all below it, behind %i pushes with keys', async (count) => {
    const { imports, chunks, usedBytes } = await openFamily();
    await chunks.stats();
    const children = [{ queue: chunks, value: 'child', options: { children: childrenIn(chunks, 2) } }];
    const family = { dedupeKey: 'file', children };
    for (const n of range(count)) imports.push(n, { dedupeKey: `${n}` });
    for (const _ of range(3)) imports.push('parent', family);
    expect(await chunks.stats()).toMatchObject({ waiting: 3, totals: { pushed: 9, deduplicated: 6 } });
    await runParents(chunks);
    expect((await runParents(imports)).length).toBe(count + 1);
    await expect.poll(usedBytes).toBe(0);
  });
});

describe('limits', () => {
  test('a family that does not fit is refused whole, and bad children by their place', async () => {
    const { imports, chunks, store } = await openFamily();
    const small = store.queue('small', { maxBytes: 4096 });
    small.push('x'.repeat(3000));
    const big = [...childrenIn(chunks, 5), { queue: small, value: 'x'.repeat(2000) }];
    expect(() => imports.push(1, { children: big })).toThrow(/"small" has reached its maxBytes/);
    expect(imports.tryPush(1, { children: big })).toBeUndefined();
    const loop = { children: [] };
    loop.children.push({ queue: chunks, value: 1, options: loop });
    const foreign = (await openStore({ path: tempFolder() })).store.queue('chunks');
    const schema = { '~standard': { validate: () => ({ issues: [{ message: 'never' }] }) } };
    const refused = [
      [{ children: 'no' }, /children must be an array/],
      [{ children: [...childrenIn(chunks, 2), null] }, /child 2: .* must be an object/],
      [{ children: [{ value: 1 }] }, /child 0: queue is required/],
      [{ children: [{ queue: chunks, data: 1 }] }, /child 0: unknown option.*data/],
      [{ children: childrenIn(foreign, 1) }, /child 0: queue must be a queue of this store/],
      [
        { children: childrenIn(chunks, 1, { children: childrenIn(chunks, 1, { ttlMs: 0 }) }) },
        /child 0, child 0: ttlMs/,
      ],
      [{ children: childrenIn(store.queue('checked', { schema }), 1) }, /fails the schema/],
      [{ children: childrenIn(small, 100) }, /the queue's maxBytes is 4096/],
      [{ children: range(1001).map((n) => ({ queue: `q${n}`, value: n })) }, /1000 queues at most/],
      [{ group: 'g', children: childrenIn(imports, 1, { group: 'g' }) }, /each would wait for the other/],
      [loop, /nested 100 deep at most/],
    ];
    for (const [options, message] of refused) expect(() => imports.push(1, options)).toThrow(message);
    const children = childrenIn(chunks, 1);
    expect(() => imports.pushMany([1], { children })).toThrow(/children goes only with/);
    expect(() => store.fanOut([imports]).push(1, { children })).toThrow(/children goes only with/);
    await expect(imports.schedule('s', { everyMs: 1 }, 1, { children })).rejects.toThrow(/children goes only with/);
    expect((await store.stats()).messages.waiting).toBe(1);
  });

  test("results count against the parent's queue, and one without room is an error of that child", async () => {
    const { chunks, store } = await openFamily();
    const imports = store.queue('imports', { maxBytes: 30_000 });
    imports.push('parent', { children: childrenIn(chunks, 4) });
    await take(chunks, 4, (job) => job.ack(job.data < 3 ? 'x'.repeat(12_000) : 'small'));
    expect((await imports.stats()).usedBytes).toSatisfy((bytes) => bytes > 24_000 && bytes <= 30_000);
    const [[, outcomes]] = await runParents(imports);
    expect(outcomes.map((each) => each.slice(0, 14))).toEqual([
      'x'.repeat(14),
      'x'.repeat(14),
      'ERR_STORE_FULL',
      'small',
    ]);
  });

  test('removing children takes no more room than it frees', async () => {
    const { imports, chunks, usedBytes } = await openFamily();
    imports.push('parent', { children: childrenIn(chunks, 10_000) });
    const beforeBytes = await usedBytes();
    expect(await chunks.purge({ state: 'waiting' })).toBe(10_000);
    expect(await usedBytes()).toBeLessThanOrEqual(beforeBytes);
  });

  test('a parent that is cancelled while it runs can no longer read its children', async () => {
    const { imports, chunks } = await openFamily();
    const id = imports.push('parent', { children: childrenIn(chunks, 1) });
    await take(chunks, 1, (job) => job.ack());
    const started = latch();
    imports.consume((job) => {
      started.open(job);
      return new Promise((resolve) => job.signal.addEventListener('abort', resolve));
    });
    const job = await started.opened;
    await imports.cancel(id);
    await expect(job.children()).rejects.toMatchObject({ code: 'ERR_JOB_GONE' });
  });
});
