import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Daemon } from './daemon.js';
import { freePort, LOOPBACK } from './ports.js';
import { AS_USER, type PostgresServer } from './postgres.js';

/** A real PgBouncer in transaction mode, with one connection to `server` for all clients. Call `dispose` at the end. */
export async function startPgbouncer(server: PostgresServer) {
  const port = await freePort();
  const folder = mkdtempSync(join(tmpdir(), 'spillway-pgbouncer-'));
  const [config, users] = ['pgbouncer.ini', 'users'].map((name) => join(folder, name));
  writeFileSync(users, `"postgres" "${server.password}"\n`);
  const lines = [
    '[databases]',
    `postgres = host=${LOOPBACK} port=${server.port}`,
    '[pgbouncer]',
    `listen_addr = ${LOOPBACK}`,
    `listen_port = ${port}`,
    'unix_socket_dir =',
    'auth_type = scram-sha-256',
    `auth_file = ${users}`,
    'pool_mode = transaction',
    'default_pool_size = 1',
    'server_login_retry = 1',
    'query_wait_timeout = 3',
  ];
  writeFileSync(config, lines.join('\n'));
  if (AS_USER.length > 0) execFileSync('chown', ['-R', 'nobody', folder]);
  const daemon = new Daemon(port, [...AS_USER, 'pgbouncer', config], {
    ...process.env,
    PATH: `${process.env.PATH}:/usr/sbin`,
  });
  await daemon.start();
  return {
    port,
    url: server.urlAt(port),
    async dispose(): Promise<void> {
      await daemon.end('SIGKILL');
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
