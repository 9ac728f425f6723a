import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';
import { celery } from '../../examples/celery.js';
import { sidekiq } from '../../examples/sidekiq.js';
import { upRedis } from '../redis/support.js';
import { openStore, range } from '../support/store.js';
import { ranIn, startWorker } from '../support/worker.js';

const FIXTURES = fileURLToPath(new URL('fixtures', import.meta.url));
const jobs = range(20).map((n) => [`zoë.${n}@example.com`, { n, text: '"\n😀' }]);
const failing = ['nobody', {}];

async function setUp(destinationFor) {
  const server = await upRedis();
  const queue = (await openStore()).store.queue('emails');
  queue.pushMany([...jobs, 'no array', failing]);
  queue.forward(destinationFor(server.url));
  await queue.onEmpty();
  expect(await queue.deadLetters()).toMatchObject([{ data: 'no array' }]);
  return {
    redis: server.client(),
    place: { cwd: FIXTURES, env: { REDIS_URL: server.url, PYTHONDONTWRITEBYTECODE: '1' } },
  };
}

test('Sidekiq runs the jobs in order, and schedules a retry of one that fails', async () => {
  const { redis, place } = await setUp((url) => sidekiq({ url, jobClass: 'SendEmail' }));
  const lines = startWorker('sidekiq', ['-r', './sidekiq_jobs.rb', '-c', '1'], place);
  await expect.poll(() => ranIn(lines)).toEqual(jobs);
  await expect.poll(() => redis.zcard('retry')).toBe(1);
  const [retry] = await redis.zrange('retry', '0', '-1');
  expect(JSON.parse(retry)).toMatchObject({ args: failing, queue: 'default', error_message: 'no such address' });
});

test('Celery runs the tasks in order, retries one that asks for it, and acknowledges all', async () => {
  const { redis, place } = await setUp((url) => celery({ url, task: 'tasks.send_email' }));
  const args = '-m celery -A celery_tasks worker --pool solo --without-mingle --without-gossip'.split(' ');
  // Debian's own Python, which is the one that has Debian's Celery.
  const lines = startWorker('/usr/bin/python3', args, place);
  await expect.poll(() => ranIn(lines)).toEqual([...jobs, failing]);
  await expect.poll(() => redis.exists('celery', 'unacked')).toBe(0);
});
