import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { upRedis } from '../redis/support.js';
import { recordsIn, startMockKafka } from '../support/kafka.js';
import { startMemcached } from '../support/memcached.js';
import { freePort } from '../support/ports.js';
import { startPostgres } from '../support/postgres.js';
import { range, tempFolder } from '../support/store.js';
import { abandoned, spillwayJson } from './support.js';

const VALUES = range(3).map((n) => ({ n }));
const DONE = { code: 0, remaining: 0 };

async function drain(url, options, ...flags) {
  const path = await abandoned((store) => store.queue('q').pushMany(VALUES));
  return spillwayJson(['drain', path, 'q', '--to', url, ...options.flatMap((each) => ['--option', each]), ...flags]);
}

test('HTTP takes options as text, as JSON and by member', async () => {
  const requests = [];
  const server = createServer(async (request, response) => {
    requests.push({ ...request.headers, body: JSON.parse(await text(request)) });
    response.end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const options = [
    'batch=array',
    'headers={"X-App":"shop"}',
    'headers.X-Key=12345678901234567890',
    'headers.X-Sum=a=b',
  ];
  expect(await drain(`http://127.0.0.1:${server.address().port}/in`, options)).toMatchObject(DONE);
  expect(requests).toMatchObject([{ 'x-app': 'shop', 'x-key': '12345678901234567890', 'x-sum': 'a=b', body: VALUES }]);
});

test('PostgreSQL gets rows, and a missing option is named', async () => {
  const server = await startPostgres();
  onTestFinished(() => server.dispose());
  await server.query('CREATE TABLE jobs (id text, data jsonb)');
  expect((await drain(server.url, [])).error.message).toContain('table is required');
  expect(await drain(server.url, ['table=jobs'])).toMatchObject(DONE);
  expect((await server.query('SELECT data FROM jobs ORDER BY id')).map(({ data }) => data)).toEqual(VALUES);
});

test('Laravel gets jobs, and a stream its limit', async () => {
  const server = await upRedis();
  expect(await drain(server.url, ['prefix=app_', 'job=App\\Send@handle'], '--laravel', 'mail')).toMatchObject(DONE);
  expect(await drain(server.url, ['maxLength=2'], '--stream', 'log')).toMatchObject(DONE);
  const client = server.client();
  expect((await client.lrange('app_queues:mail', 0, -1)).map((job) => JSON.parse(job).data)).toEqual(VALUES);
  expect(await client.xlen('log')).toBe(2);
});

test('a password of digits is text', async () => {
  const users = join(tempFolder(), 'users');
  writeFileSync(users, 'app:918273\n');
  const server = await startMemcached(['-M', '-Y', users]);
  onTestFinished(() => server.dispose());
  const options = ['key=jobs', 'connection.username=app', 'connection.password=918273'];
  expect(await drain(server.url, options)).toMatchObject(DONE);
});

test('memcached gets values', async () => {
  const server = await startMemcached();
  onTestFinished(() => server.dispose());
  expect(await drain(server.url, ['key=jobs'])).toMatchObject(DONE);
  expect(await server.takeValues('jobs')).toEqual(VALUES);
});

test('Kafka gets records', async () => {
  const broker = await startMockKafka();
  onTestFinished(() => broker.dispose());
  expect(await drain(`kafka://${broker.brokers}`, ['topic=jobs'])).toMatchObject(DONE);
  expect(await recordsIn(broker.brokers, 'jobs')).toHaveLength(3);
});

test('a MongoDB that is away is reported', async () => {
  const url = `mongodb://127.0.0.1:${await freePort()}/app?serverSelectionTimeoutMS=100`;
  const { code, queues } = await drain(url, ['collection=jobs'], '--give-up-ms', '0');
  expect([code, queues.q.trouble]).toEqual([3, expect.stringContaining('MongoDB')]);
});
