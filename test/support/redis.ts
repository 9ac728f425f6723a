import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Redis, type RedisOptions } from 'ioredis';
import { freePort, LOOPBACK } from './ports.js';

export interface RedisServerOptions {
  /** More arguments for redis-server. They override the defaults. */
  args?: readonly string[];
  /** Keep an append-only file, so that acknowledged data outlives `stop` and `kill`. Default: true. */
  persist?: boolean;
  /** Lines for the server's configuration file, which a Sentinel needs. */
  config?: readonly string[];
}

const READY = /Ready to accept connections|ready to accept connections|Sentinel ID is/;

const running = new Set<ChildProcess>();
process.on('exit', () => {
  for (const child of running) child.kill('SIGKILL');
});

/** A real redis-server with a port and a folder of its own. Call `dispose` at the end. */
export class RedisServer {
  readonly host = LOOPBACK;
  readonly port: number;
  readonly url: string;
  readonly folder = mkdtempSync(join(tmpdir(), 'spillway-redis-'));
  readonly #args: readonly string[];
  readonly #clients: Redis[] = [];
  #child: ChildProcess | undefined;

  constructor(port: number, { args = [], persist = true, config = [] }: RedisServerOptions) {
    this.port = port;
    this.url = `redis://${LOOPBACK}:${port}`;
    const configFile = join(this.folder, 'redis.conf');
    writeFileSync(configFile, config.map((line) => `${line}\n`).join(''));
    // Redis writes to the file before it replies, so no sync is needed to outlive a kill.
    const storage = ['--save', '', '--appendonly', persist ? 'yes' : 'no', '--appendfsync', 'no'];
    this.#args = [configFile, '--port', String(port), '--bind', LOOPBACK, '--dir', this.folder, ...storage, ...args];
  }

  get pid(): number | undefined {
    return this.#child?.pid;
  }

  /** Starts the server, on the same port and data as before, and waits until it is ready. */
  async start(): Promise<void> {
    if (this.#child) return;
    const child = spawn('redis-server', this.#args, { stdio: ['ignore', 'pipe', 'pipe'] });
    this.#child = child;
    running.add(child);
    let log = '';
    await new Promise<void>((resolve, reject) => {
      const read = (chunk: Buffer): void => {
        log = log.slice(-4000) + chunk;
        if (READY.test(log)) resolve();
      };
      child.stdout.on('data', read);
      child.stderr.on('data', read);
      child.on('error', reject);
      child.on('close', () => {
        running.delete(child);
        this.#child = undefined;
        reject(new Error(`redis-server ended before it was ready:\n${log}`));
      });
    });
  }

  /** A clean shutdown. */
  stop(): Promise<void> {
    return this.#end('SIGTERM');
  }

  kill(): Promise<void> {
    return this.#end('SIGKILL');
  }

  async restart(): Promise<void> {
    await this.stop();
    await this.start();
  }

  /** A client that waits out restarts. `dispose` closes it. */
  client(options: RedisOptions = {}): Redis {
    const patient = { lazyConnect: true, maxRetriesPerRequest: null, retryStrategy: () => 20 };
    const client = new Redis({ host: this.host, port: this.port, ...patient, ...options } as object);
    client.on('error', () => {});
    this.#clients.push(client);
    return client;
  }

  /** Ends the server and its clients, and deletes its data. */
  async dispose(): Promise<void> {
    for (const client of this.#clients.splice(0)) client.disconnect();
    await this.kill();
    rmSync(this.folder, { recursive: true, force: true });
  }

  async #end(signal: NodeJS.Signals): Promise<void> {
    if (!this.#child) return;
    const closed = once(this.#child, 'close');
    this.#child.kill(signal);
    await closed;
  }
}

/** A server that has its port but is still down. */
export async function reserveRedis(options: RedisServerOptions = {}): Promise<RedisServer> {
  return new RedisServer(await freePort(), options);
}

export async function startRedis(options: RedisServerOptions = {}): Promise<RedisServer> {
  const server = await reserveRedis(options);
  await server.start();
  return server;
}
