import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { Daemon } from './daemon.js';
import { freePort, LOOPBACK } from './ports.js';

export type BeanstalkdJob = Readonly<{ body: Buffer; priority: number; delay: number; ttr: number }>;

/** A real beanstalkd with a port and a binlog of its own. Call `dispose` at the end. */
export class BeanstalkdServer {
  readonly host = LOOPBACK;
  readonly port: number;
  readonly url: string;
  readonly #folder = mkdtempSync(join(tmpdir(), 'spillway-beanstalkd-'));
  readonly #daemon: Daemon;

  constructor(port: number) {
    this.port = port;
    this.url = `beanstalkd://${LOOPBACK}:${port}`;
    this.#daemon = new Daemon(port, ['beanstalkd', '-l', LOOPBACK, '-p', String(port), '-b', this.#folder]);
  }

  /** Starts the server, on the same port and data as before, and waits until it is ready. */
  start(): Promise<void> {
    return this.#daemon.start();
  }

  kill(): Promise<void> {
    return this.#daemon.end('SIGKILL');
  }

  /** Makes the server refuse new jobs until it is restarted. */
  async drain(): Promise<void> {
    process.kill(field(await this.#ask('stats'), 'pid'), 'SIGUSR1');
  }

  async connections(): Promise<number> {
    return field(await this.#ask('stats'), 'current-connections') - 1;
  }

  /** Deletes and returns the jobs that are ready, in the order in which a worker would get them. */
  async take(tube: string): Promise<BeanstalkdJob[]> {
    const jobs: BeanstalkdJob[] = [];
    for (;;) {
      const reply = await this.#ask(`use ${tube}`, 'peek-ready');
      const found = /^USING \S+\r\nFOUND (\d+) \d+\r\n/.exec(reply.toString('latin1'));
      if (!found) return jobs;
      const stats = await this.#ask(`stats-job ${found[1]}`, `delete ${found[1]}`);
      const body = reply.subarray(found[0].length, -2);
      jobs.push({ body, priority: field(stats, 'pri'), delay: field(stats, 'delay'), ttr: field(stats, 'ttr') });
    }
  }

  async takeValues(tube: string): Promise<unknown[]> {
    return (await this.take(tube)).map(({ body }) => JSON.parse(String(body)));
  }

  async count(tube: string, state: 'ready' | 'delayed'): Promise<number> {
    return field(await this.#ask(`use ${tube}`, `stats-tube ${tube}`), `current-jobs-${state}`);
  }

  async dispose(): Promise<void> {
    await this.kill();
    rmSync(this.#folder, { recursive: true, force: true });
  }

  async #ask(...commands: string[]): Promise<Buffer> {
    const socket = connect({ port: this.port, host: LOOPBACK, noDelay: true });
    await once(socket, 'connect');
    socket.write(`${commands.join('\r\n')}\r\nquit\r\n`);
    return buffer(socket);
  }
}

function field(stats: Buffer, name: string): number {
  return Number(new RegExp(`^${name}: (\\d+)$`, 'm').exec(String(stats))?.[1]);
}

export async function startBeanstalkd(): Promise<BeanstalkdServer> {
  const server = new BeanstalkdServer(await freePort());
  await server.start();
  return server;
}
