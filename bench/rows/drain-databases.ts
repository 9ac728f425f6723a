/** Getting a backlog into a database. */
import { IS_EMULATED } from '../../test/support/installed.js';
import { MONGODB_MISSING } from '../../test/support/mongod.js';
import { type Broker, nextId } from '../contenders/brokers.js';
import { sms, smsText } from '../harness/messages.js';
import type { Row } from '../harness/row.js';
import { direct, drainRow, forwarded, ONCE } from './drain.js';

const POSTGRES_COUNT = 48_000;
const MONGODB_COUNT = 32_000;
const INSERT = 'INSERT INTO jobs SELECT unnest($1::text[]), unnest($2::text[])::jsonb';

export const POSTGRES: Broker<[id: string, data: string]> = {
  need: 'postgres',
  directName: 'pg `unnest`, arrays',
  message: (index) => [nextId(), smsText(index)],
  async open({ postgresUrl, defer }) {
    const client = new (await import('pg')).default.Client(postgresUrl);
    await client.connect();
    defer(() => client.end());
    await client.query('CREATE TABLE IF NOT EXISTS jobs (id text PRIMARY KEY, data jsonb)');
    return {
      destination: (await import('spillway/postgres')).postgres({ url: postgresUrl, table: 'jobs' }),
      send: (batch) =>
        client.query(
          INSERT,
          [0, 1].map((column) => batch.map((row) => row[column])),
        ),
      async takeAll(visit) {
        for (const { data } of (await client.query('SELECT data FROM jobs')).rows) visit(data);
        await client.query('TRUNCATE jobs');
      },
    };
  },
};

type Document = { _id: string; timestamp: Date; message: unknown };

const MONGODB: Broker<Document> = {
  need: 'mongodb',
  directName: 'mongodb `insertMany`',
  message: (index) => ({ _id: nextId(), timestamp: new Date(), message: sms(index) }),
  async open({ mongodbUrl, defer }) {
    const client = new (await import('mongodb')).MongoClient(mongodbUrl, { w: 'majority' });
    defer(() => client.close());
    const jobs = client.db().collection<Document>('jobs');
    return {
      destination: (await import('spillway/mongodb')).mongodb({ url: mongodbUrl, collection: 'jobs' }),
      send: (batch) => jobs.insertMany(batch),
      async takeAll(visit) {
        for await (const { message } of jobs.find()) visit(message);
        await jobs.drop();
        await client.db().createCollection('jobs');
      },
    };
  },
};

export const DATABASE_ROWS: Row[] = [
  drainRow(
    'postgres',
    'PostgreSQL',
    forwarded(POSTGRES, ONCE, POSTGRES_COUNT),
    direct(POSTGRES, 4000, POSTGRES_COUNT),
    0.9,
  ),
];

// An emulated server would measure the emulator.
if (!IS_EMULATED && !MONGODB_MISSING) {
  const [ours, peer] = [forwarded(MONGODB, ONCE, MONGODB_COUNT), direct(MONGODB, 4000, MONGODB_COUNT)];
  DATABASE_ROWS.push(drainRow('mongodb', 'MongoDB', ours, peer, 0.9));
}
