export { type PostgresConnection, type PostgresOptions, postgres } from '../../destinations/postgres/index.js';
export { type Outbox, type OutboxOptions, outbox } from './outbox.js';
export type { Queryable } from './queryable.js';
export type { Relay, RelayOptions } from './relay.js';
