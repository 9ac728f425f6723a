import { afterAll } from 'vitest';
import { conforms, PROXY_LIMIT_BYTES } from '../support/conformance.js';
import { startPostgres } from '../support/postgres.js';

const server = await startPostgres();
afterAll(() => server.dispose());
let made = 0;

conforms('postgres', {
  module: 'spillway/postgres',
  exportName: 'postgres',
  poison: 'jsonb cannot hold \0',
  maxRequestBytes: PROXY_LIMIT_BYTES,
  async target() {
    const table = `jobs_${++made}`;
    await server.query(`CREATE TABLE ${table} (place bigserial, id text, data jsonb)`);
    return {
      port: server.port,
      options: ({ port, wrongPassword = server.password }) => ({
        url: server.urlAt(port, `postgres:${wrongPassword}`),
        table,
      }),
      read: async () => (await server.query(`SELECT data FROM ${table} ORDER BY place`)).map(({ data }) => data),
    };
  },
});
