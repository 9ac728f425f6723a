/** The MongoDB destination. */
import type { MongoClientOptions } from 'mongodb';
import type { Message } from '../../base/message.js';
import { callable, checkOptions, either, matching, object, required, text } from '../../base/options.js';
import { Connector } from '../connector.js';
import type { Destination } from '../contract.js';
import { prepareEach, preparing } from '../prepare.js';
import { SizeLimit } from '../size-limit.js';
import { type Address, toAddress } from './address.js';
import { type Entry, sizeOf, toEntry } from './document.js';
import { insertById, insertOnce } from './insert.js';
import { connectLink, type Link } from './link.js';
import { isFromServer, toSendError } from './send-error.js';

export interface MongodbOptions<T = unknown> {
  /** `mongodb://user:password@host:27017/database`, or `mongodb+srv://…`. */
  url: string;
  /** The driver's options. A function is called for each connection. */
  connection?: MongoClientOptions | (() => MongoClientOptions | Promise<MongoClientOptions>);
  /** Default: the one in `url`. */
  database?: string;
  collection: string;
  /** Default: `{ timestamp, message }`. Unless it has an `_id`, it gets the message's id as that. */
  document?(message: Message<T>): object;
}

const BATCH_SIZE = 4000;
/** The driver's sockets cannot be unreferenced, so they are closed after this long without use. */
const IDLE_MS = 5000;

const RULES = {
  url: required(text),
  connection: either(object, callable),
  database: text,
  collection: required(matching('a name without $ or NUL', /^[^$\0]+$/)),
  document: callable,
};

/** Inserts a document for each message: once on a replica set, and otherwise at least once under the same `_id`. */
export function mongodb<T = unknown>(options: MongodbOptions<T>): Destination<T> {
  checkOptions('mongodb', options, RULES);
  const { url, connection = {}, database, collection, document } = options;
  const { prepare, take } = preparing<T, Entry[]>((batch) => prepareEach(batch, (each) => toEntry(each, document)));
  const limit = new SizeLimit();
  const connector = new Connector<MongoClientOptions, Address, Link>({
    call: 'mongodb',
    url,
    connection,
    toAddress: (given) => toAddress(url, given, database),
    connect: (address, { signal }) => connectLink(address, collection, limit, signal),
    idleMs: () => IDLE_MS,
    explain: (error) => toSendError(error, false),
  });

  return connector.guard({
    onceOnly: true,
    batchSize: BATCH_SIZE,

    prepare,

    async send(messages, context) {
      const { signal, batch, confirm } = context;
      const entries = take(messages);
      let nothingSent = true;
      let hasBegun = false;
      const insert = (link: Link, lifetime: AbortSignal): Promise<void> => {
        // Once the connection has ended, the forwarder may have been told that nothing was sent.
        const onSend = (): void => {
          lifetime.throwIfAborted();
          nothingSent = false;
        };
        lifetime.throwIfAborted();
        hasBegun = true;
        if (link.marks) return insertOnce(link, link.marks, entries, batch, onSend);
        onSend();
        return insertById(link, entries, confirm);
      };
      const unansweredBytes = (error: unknown): number =>
        hasBegun && !isFromServer(error) ? entries.reduce((sum, each) => sum + sizeOf(each.document), 0) : 0;
      try {
        await limit.watch(context, () => connector.useInTurn(signal, insert), unansweredBytes);
      } catch (error) {
        throw toSendError(error, nothingSent);
      }
    },

    depth: ({ signal }) => connector.use(signal, (link) => link.collection.estimatedDocumentCount()),
  });
}
