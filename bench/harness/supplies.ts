/** The servers and programs that contenders need, each made ready when first asked for. */
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { type MongodbServer, startMongodb } from '../../test/support/mongodb.js';
import { type PostgresServer, startPostgres } from '../../test/support/postgres.js';
import { type RabbitServer, startRabbit } from '../../test/support/rabbitmq.js';
import { type RedisServer, startRedis } from '../../test/support/redis.js';
import type { Need } from './row.js';

const inCheckout = (path: string): string => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
const SQLITE_FOLDER = inCheckout('bench/sqlite');
const BUN = inCheckout(
  `bench/bun/node_modules/@oven/bun-linux-${process.arch === 'arm64' ? 'aarch64' : 'x64'}/bin/bun`,
);
const SLOW_SYNC = inCheckout('build/slow-sync.so');

/** The command that runs a contender's script. */
export function runtimeFor(needs: readonly Need[]): string[] {
  const program = [needs.includes('bun') ? BUN : process.execPath, '--expose-gc'];
  return needs.includes('slow-sync') ? ['env', `LD_PRELOAD=${SLOW_SYNC}`, ...program] : program;
}

const PROGRAMS: Partial<Record<Need, string>> = {
  redis: 'redis-server',
  rabbitmq: '/usr/lib/rabbitmq/bin/rabbitmq-server',
  // Debian's folder of servers, which has the package's name.
  postgres: '/usr/lib/postgresql',
  memcached: 'memcached',
  kcat: 'kcat',
  wrk: 'wrk',
  'slow-sync': 'gcc',
};

/** Before any measuring, so that a run does not fail in its fifth minute. */
export function install(needs: ReadonlySet<Need>): void {
  const missing = [...needs]
    .flatMap((need) => PROGRAMS[need] ?? [])
    .filter((program) => spawnSync('sh', ['-c', 'command -v "$0"', program]).status !== 0)
    .map((program) => program.split('/').at(-1));
  if (missing.length > 0) {
    throw new Error(`These rows need more programs. On Debian: apt-get install ${missing.join(' ')}`);
  }
  if (needs.has('slow-sync'))
    execFileSync('gcc', ['-shared', '-fPIC', '-o', SLOW_SYNC, inCheckout('bench/harness/slow-sync.c'), '-ldl']);
  if (needs.has('bun') && !existsSync(BUN)) {
    execFileSync('npm', ['ci', '--ignore-scripts'], { cwd: inCheckout('bench/bun'), stdio: ['ignore', 2, 2] });
  }
  if (needs.has('postgres-peers') && !existsSync(inCheckout('bench/postgres/node_modules'))) {
    execFileSync('npm', ['ci', '--ignore-scripts'], { cwd: inCheckout('bench/postgres'), stdio: ['ignore', 2, 2] });
  }
  const probe = ['-e', "require('better-sqlite3')(':memory:')"];
  if (needs.has('sqlite') && spawnSync(process.execPath, probe, { cwd: SQLITE_FOLDER }).status !== 0) {
    console.error('Installing better-sqlite3 in bench/sqlite, for plainjob. Compiling it can take a few minutes.');
    execFileSync('npm', ['ci', '--ignore-scripts=false'], { cwd: SQLITE_FOLDER, stdio: ['ignore', 2, 2] });
  }
}

/** The brokers of one row. They end with it, so that none runs beside a row that does not use it. */
export class Brokers {
  #redis: RedisServer | undefined;
  #rabbit: RabbitServer | undefined;
  #postgres: PostgresServer | undefined;
  #mongodb: MongodbServer | undefined;

  /** Notes each broker's version in `versions`. */
  async start(needs: ReadonlySet<Need>, versions: Record<string, string>): Promise<void> {
    if (needs.has('redis')) {
      this.#redis = await startRedis({ persist: false });
      versions.Redis = /redis_version:(\S+)/.exec(await this.#redis.client().info('server'))?.[1] as string;
    }
    if (needs.has('bun')) versions.Bun = String(execFileSync(BUN, ['--version'])).trim();
    if (needs.has('memcached'))
      versions.memcached = String(execFileSync('memcached', ['-V']))
        .trim()
        .split(' ')[1];
    if (needs.has('rabbitmq')) {
      this.#rabbit = await startRabbit();
      versions.RabbitMQ = (await this.#rabbit.channel()).connection.serverProperties.version;
      await this.#rabbit.closeClients();
    }
    if (needs.has('postgres')) {
      this.#postgres = await startPostgres();
      const [shown] = await this.#postgres.query<{ server_version: string }>('SHOW server_version');
      versions.PostgreSQL = shown.server_version.split(' ')[0];
    }
    if (needs.has('mongodb')) {
      this.#mongodb = await startMongodb();
      versions.MongoDB = (await this.#mongodb.client.db().admin().serverInfo()).version;
    }
  }

  get urls(): { redisUrl: string; rabbitUrl: string; postgresUrl: string; mongodbUrl: string } {
    return {
      redisUrl: this.#redis?.url ?? '',
      rabbitUrl: this.#rabbit?.url ?? '',
      postgresUrl: this.#postgres?.url ?? '',
      mongodbUrl: this.#mongodb?.url ?? '',
    };
  }

  async dispose(): Promise<void> {
    await Promise.all([
      this.#redis?.dispose(),
      this.#rabbit?.dispose(),
      this.#postgres?.dispose(),
      this.#mongodb?.dispose(),
    ]);
  }
}
