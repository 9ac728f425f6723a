import { execFileSync } from 'node:child_process';
import { existsSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { makeCertificates } from './certificates.js';
import { Daemon } from './daemon.js';
import { freePort, LOOPBACK } from './ports.js';

const DEBIAN_FOLDER = '/usr/lib/postgresql';
/** PostgreSQL refuses to run as root. */
export const AS_USER =
  process.getuid?.() === 0 ? 'setpriv --reuid=nobody --regid=nogroup --clear-groups'.split(' ') : [];

/** Debian keeps these off the PATH. */
function program(name: string): string {
  const versions = existsSync(DEBIAN_FOLDER) ? readdirSync(DEBIAN_FOLDER).sort((a, b) => Number(b) - Number(a)) : [];
  return versions.map((version) => join(DEBIAN_FOLDER, version, 'bin', name)).find(existsSync) ?? name;
}

/** A real PostgreSQL with a port and data of its own, which asks for passwords. Call `dispose` at the end. */
export class PostgresServer {
  readonly password = 'pg-s3cret-word';
  readonly port: number;
  readonly url: string;
  /** Set if it offers TLS. */
  readonly certificates: ReturnType<typeof makeCertificates> | undefined;
  /** Holds its Unix socket too. */
  readonly folder = mkdtempSync(join(tmpdir(), 'spillway-postgres-'));
  readonly #daemon: Daemon;
  readonly #pool: pg.Pool;

  constructor(port: number, tls: boolean) {
    this.port = port;
    this.url = this.urlAt(port);
    const [data, passwordFile] = ['data', 'password'].map((name) => join(this.folder, name));
    writeFileSync(passwordFile, this.password);
    this.certificates = tls ? makeCertificates(this.folder) : undefined;
    if (AS_USER.length > 0) execFileSync('chown', ['-R', 'nobody', this.folder]);
    const flags = ['-A', 'scram-sha-256', '-U', 'postgres', '--pwfile', passwordFile, '-E', 'UTF8', '--locale=C', '-N'];
    const [command, ...args] = [...AS_USER, program('initdb'), ...flags, '-D', data];
    execFileSync(command, args, { cwd: this.folder, stdio: 'pipe' });
    const { certFile, keyFile } = this.certificates ?? {};
    const secure = tls ? ['-l', `--ssl_cert_file=${certFile}`, `--ssl_key_file=${keyFile}`] : [];
    const listen = ['-h', LOOPBACK, '-p', String(port), '-k', this.folder];
    this.#daemon = new Daemon(port, [...AS_USER, program('postgres'), '-D', data, ...listen, ...secure]);
    this.#pool = new pg.Pool({ connectionString: this.url }).on('error', () => {});
  }

  urlAt(port: number, credentials = `postgres:${this.password}`): string {
    return `postgres://${credentials}@${LOOPBACK}:${port}/postgres`;
  }

  /** Starts the server, on the same port and data as before, and waits until it answers. */
  async start(): Promise<void> {
    await this.#daemon.start();
    for (let tries = 1; ; tries++) {
      try {
        return void (await this.query('SELECT'));
      } catch (error) {
        if (tries === 1000) throw error;
        await sleep(25);
      }
    }
  }

  /** Ends it with no checkpoint, so that the next start is a recovery. */
  crash(): Promise<void> {
    return this.#daemon.end('SIGQUIT');
  }

  async query<Row extends object>(sql: string, values?: unknown[]): Promise<Row[]> {
    return (await this.#pool.query<Row>(sql, values)).rows;
  }

  async dispose(): Promise<void> {
    await this.#pool.end();
    await this.crash();
    rmSync(this.folder, { recursive: true, force: true });
  }
}

export async function startPostgres({ tls = false } = {}): Promise<PostgresServer> {
  const server = new PostgresServer(await freePort(), tls);
  await server.start();
  return server;
}
