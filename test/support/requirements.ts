/** What tests need that a machine may lack. CI on Linux must have all of it, so there nothing is skipped. */
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { MINIO } from './installed.js';
import { MONGOD } from './mongod.js';
import { ROOT } from './run.js';

export const IS_LINUX = process.platform === 'linux';
export const IS_WINDOWS = process.platform === 'win32';
/** Under emulation, tests get so many times as long, and repeat their races that much less often. */
export const SLOWNESS = Number(process.env.SLOWNESS ?? 1);
export const MAY_SKIP = !(process.env.CI && IS_LINUX);

const runs =
  (program, ...args) =>
  () =>
    spawnSync(program, args, { stdio: 'ignore' }).status === 0;
const hasPhp = runs(
  'php',
  '-r',
  'exit(extension_loaded("redis") && stream_resolve_include_path("Illuminate") ? 0 : 1);',
);
const BROKERS = ['redis', 'rabbitmq', 'beanstalkd', 'memcached', 'postgres', 'kafka', 'mongodb', 's3'];

/** How to tell that each is there, and the paths under test/ that need it. So does a file that imports one of them. */
const REQUIREMENTS = {
  Linux: [() => IS_LINUX, 'disk/', 'upgrade/', 'package/', 'bench/', 'process/soak', 'recovery/child'],
  'a POSIX system': [
    () => !IS_WINDOWS,
    'recovery/.*test',
    'docs/',
    'examples/',
    'recipes/',
    'platform/posix',
    ...BROKERS.map((name) => `support/${name}`),
  ],
  'symbolic links': [() => !process.env.UNDER_WINE],
  'long paths': [() => !process.env.UNDER_WINE],
  "TypeScript's native compiler": [() => !process.env.UNDER_WINE],
  root: [() => process.geteuid?.() === 0],
  namespaces: [runs('unshare', '--user', '--map-root-user', '--pid', '--fork', '--mount-proc', 'true')],
  Redis: [runs('redis-server', '--version'), 'support/redis', 'process/soak', 'bench/', 'recipes/manual'],
  RabbitMQ: [() => existsSync(process.env.RABBITMQ_PROGRAMS ?? '/usr/lib/rabbitmq/bin'), 'support/rabbitmq', 'bench/'],
  beanstalkd: [runs('beanstalkd', '-v'), 'support/beanstalkd'],
  memcached: [runs('memcached', '-V'), 'support/memcached'],
  PostgreSQL: [() => existsSync('/usr/lib/postgresql') || runs('initdb', '-V')(), 'support/postgres'],
  PgBouncer: [runs('sh', '-c', 'PATH="$PATH:/usr/sbin" pgbouncer --version'), 'support/pgbouncer'],
  kcat: [runs('kcat', '-V'), 'support/kafka'],
  MongoDB: [() => existsSync(MONGOD), 'support/mongodb'],
  MinIO: [() => existsSync(MINIO), 'support/s3'],
  'PHP with Laravel': [hasPhp, 'laravel/worker', 'recipes/php', 'mongodb/'],
  Sidekiq: [runs('sh', '-c', 'command -v sidekiq'), 'recipes/workers'],
  Celery: [runs('/usr/bin/python3', '-c', 'import celery'), 'recipes/workers'],
  OpenSSL: [runs('openssl', 'version'), 'support/certificates'],
  Chromium: [runs('chromium', '--version'), 'bull-board/browser'],
  "Python's Prometheus client": [runs('/usr/bin/python3', '-c', 'import prometheus_client'), 'recipes/manual'],
  promtool: [runs('promtool', '--version'), 'metrics/'],
};

export function isMet(name: keyof typeof REQUIREMENTS) {
  return REQUIREMENTS[name][0]();
}

const withSlashes = (path) => path.replaceAll('\\', '/');

function withImports(file, found = new Set()) {
  const path = join(ROOT, 'test', file);
  if (found.has(file) || !existsSync(path)) return found;
  found.add(file);
  for (const [, name] of readFileSync(path, 'utf8').matchAll(/ from '(\.[^']+)\.js'/g))
    withImports(withSlashes(join(dirname(file), `${name}.ts`)), found);
  return found;
}

/** The test files that cannot run here, each with what it lacks. */
export function findUnrunnable() {
  const missing = Object.keys(REQUIREMENTS).filter((name) => MAY_SKIP && REQUIREMENTS[name].length > 1 && !isMet(name));
  if (missing.length === 0) return [];
  return readdirSync(join(ROOT, 'test'), { recursive: true })
    .filter((file) => file.endsWith('.test.ts'))
    .map(withSlashes)
    .map((file) => {
      const used = [...withImports(file)];
      const isUsed = (path) => used.some((each) => new RegExp(`^${path}`).test(each));
      return { file: `test/${file}`, lacks: missing.filter((name) => REQUIREMENTS[name].slice(1).some(isUsed)) };
    })
    .filter(({ lacks }) => lacks.length > 0);
}
