/** One connection to a deployment, and what it knows of it. */
import { addAbortListener } from 'node:events';
import type { ClientSession, Collection, Document, MongoClient } from 'mongodb';
import * as driver from 'mongodb';
import { clearTimeout, setTimeout } from '../../base/clock.js';
import { quote } from '../../base/text.js';
import { BlockedError } from '../contract.js';
import { Epochs } from '../database.js';
import { MARK_LIFE_DAYS } from '../marks.js';
import type { SizeLimit } from '../size-limit.js';
import type { Address } from './address.js';

/** The highest batch number applied for a collection and an epoch, and the session that last wrote for them. */
export interface Mark {
  _id: { collection: string; epoch: string };
  number: number;
  usedAt: Date;
  session: Document;
}

export interface Link {
  readonly client: MongoClient;
  readonly session: ClientSession;
  readonly collection: Collection<{ _id: string }>;
  /** A server on its own has no transactions, and so no marks. */
  readonly marks: Collection<Mark> | undefined;
  readonly epochs: Epochs;
  /** The destination's, which outlives each connection. */
  readonly limit: SizeLimit;
}

/** Whatever the URL says: less would confirm a write that a failover or a crash can undo. */
export const WRITE_CONCERN = { w: 'majority', journal: true, wtimeoutMS: 10_000 } as const;
const GOODBYE_MS = 500;
const DAY_SECONDS = 24 * 60 * 60;

export async function connectLink(
  address: Address,
  name: string,
  limit: SizeLimit,
  lifetime: AbortSignal,
): Promise<Link> {
  const client = new driver.MongoClient(address.url, address.options);
  const letGo = (): void => void (lifetime.aborted && close(client));
  addAbortListener(lifetime, letGo);
  // Again afterwards: closing does not stop a client that is still looking up its hosts.
  await client.connect().finally(letGo);
  lifetime.throwIfAborted();
  const database = client.db(address.database, {
    writeConcern: WRITE_CONCERN,
    readPreference: 'primary',
    ignoreUndefined: true,
  });
  const [hello, [found]] = await Promise.all([
    database.command({ hello: 1 }),
    database.listCollections({ name }, { nameOnly: true, authorizedCollections: true }).toArray(),
  ]);
  if (found && found.type !== 'collection') {
    const problem = `${quote(name)} is a MongoDB ${found.type}, which cannot tell a repeat.`;
    throw new BlockedError(`${problem} Choose an ordinary collection.`, { nothingSent: true });
  }
  const hasTransactions = hello.setName !== undefined || hello.msg === 'isdbgrid';
  const marks = hasTransactions ? database.collection<Mark>('spillway_marks') : undefined;
  await marks?.createIndex({ usedAt: 1 }, { expireAfterSeconds: MARK_LIFE_DAYS * DAY_SECONDS });
  return {
    client,
    session: client.startSession(),
    collection: database.collection(name),
    marks,
    epochs: new Epochs(),
    limit,
  };
}

/** `close` first aborts an open transaction, and so waits for a silent server. The driver has no public way round that. */
function close(client: MongoClient): void {
  const timer = setTimeout(() => {
    const { topology } = client as { topology?: { closeCheckedOutConnections?(): void; close?(): void } };
    topology?.closeCheckedOutConnections?.();
    topology?.close?.();
  }, GOODBYE_MS);
  client
    .close()
    .catch(() => {})
    .finally(() => clearTimeout(timer));
}
