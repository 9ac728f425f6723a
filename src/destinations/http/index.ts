/** The HTTP destination. */
import { checkOptions } from '../../base/options.js';
import { Connector } from '../connector.js';
import type { Destination } from '../contract.js';
import { preparing } from '../prepare.js';
import { HttpClient } from './client.js';
import { toTargetOf } from './head.js';
import { type HttpOptions, RULES } from './options.js';
import { type Request, toRequests } from './requests.js';
import { Sender } from './sender.js';

export type { HttpHeaders, HttpOptions, HttpOutcome } from './options.js';

/** For each of `concurrency`: requests of one message, or messages in one request. */
const REQUESTS_PER_BATCH = 100;
const MESSAGES_PER_REQUEST = 10_000;
const BATCH_SIZE_MAX = 100_000;

/** Sends each message, or each batch, as one request. Any 2xx answer confirms it. */
export function http<T = unknown>(given: HttpOptions<T>): Destination<T> {
  checkOptions('http', given, RULES);
  const options = { ...given, targetOf: toTargetOf(given.url) };
  const { url, headers, tls = {}, batch, concurrency = 1 } = options;
  const sender = new Sender(options);
  const connector = new Connector<object, object, HttpClient>({
    call: 'http',
    // Only so that the secrets among them are known.
    connection: { url, headers, tls },
    toAddress: (address) => address,
    isolatesCalls: true,
    connect: async (_, { signal }) => new HttpClient(options, signal),
  });
  const { prepare, take } = preparing<T, Request<T>[]>((messages) => toRequests(messages, options, concurrency));

  return connector.guard<T>({
    batchSize: Math.min(BATCH_SIZE_MAX, concurrency * (batch ? MESSAGES_PER_REQUEST : REQUESTS_PER_BATCH)),
    prepare,
    async send(messages, context) {
      const requests = take(messages);
      await connector.use(context.signal, (client, signal) => sender.sendAll(client, requests, { ...context, signal }));
    },
  });
}
