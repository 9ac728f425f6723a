import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { type ChannelModel, type ConfirmChannel, connect } from 'amqplib';
import { Daemon } from './daemon.js';
import { freePort, LOOPBACK } from './ports.js';

// The commands on PATH are Debian's wrappers, which switch user and use the system's folders. The variable picks another version.
const PROGRAMS = process.env.RABBITMQ_PROGRAMS ?? '/usr/lib/rabbitmq/bin';

export interface RabbitServerOptions {
  /** More lines for rabbitmq.conf. */
  config?: readonly string[];
}

type Ports = Readonly<{ amqp: number; epmd: number; distribution: number; control: number }>;

/** A real RabbitMQ with ports, a folder and an epmd of its own. Call `dispose` at the end. */
export class RabbitServer {
  readonly host = LOOPBACK;
  readonly username = 'app';
  readonly password = 'hare-and-tortoise';
  readonly port: number;
  readonly url: string;
  readonly folder = mkdtempSync(join(tmpdir(), 'spillway-rabbitmq-'));
  readonly #env: NodeJS.ProcessEnv;
  readonly #epmd: Daemon;
  readonly #broker: Daemon;
  readonly #clients = new Set<ChannelModel>();

  constructor(ports: Ports, { config = [] }: RabbitServerOptions) {
    this.port = ports.amqp;
    this.url = this.urlAt(ports.amqp);
    const settings = [
      `listeners.tcp.1 = ${LOOPBACK}:${ports.amqp}`,
      `default_user = ${this.username}`,
      `default_pass = ${this.password}`,
      ...config,
    ];
    writeFileSync(join(this.folder, 'rabbitmq.conf'), `${settings.join('\n')}\n`);
    this.#env = environment(this.folder, ports);
    this.#epmd = new Daemon(ports.epmd, ['epmd'], this.#env);
    this.#broker = new Daemon(ports.amqp, [join(PROGRAMS, 'rabbitmq-server')], this.#env);
  }

  /** The URL with another port, such as a proxy's. */
  urlAt(port: number): string {
    return `amqp://${this.username}:${this.password}@${LOOPBACK}:${port}`;
  }

  /** Starts the server, on the same port and data as before, and waits until it is ready. */
  async start(): Promise<void> {
    await this.#epmd.start();
    await this.#broker.start();
  }

  /** A clean shutdown. */
  stop(): Promise<void> {
    return this.#broker.end('SIGTERM');
  }

  kill(): Promise<void> {
    return this.#broker.end('SIGKILL');
  }

  async restart(): Promise<void> {
    await this.stop();
    await this.start();
  }

  /** Runs rabbitmqctl and returns what it printed. */
  async control(...args: string[]): Promise<string> {
    return (await promisify(execFile)(join(PROGRAMS, 'rabbitmqctl'), args, { env: this.#env })).stdout;
  }

  /** A channel on a new connection, which lasts until `closeClients` or until the server stops. */
  async channel(): Promise<ConfirmChannel> {
    const client = await connect(this.url, { noDelay: true });
    this.#clients.add(client);
    client.on('error', () => {}).on('close', () => this.#clients.delete(client));
    return (await client.createConfirmChannel()).on('error', () => {});
  }

  async closeClients(): Promise<void> {
    await Promise.allSettled([...this.#clients].map((client) => client.close()));
  }

  /** Ends the server and deletes its data. */
  async dispose(): Promise<void> {
    await this.kill();
    await this.#epmd.end('SIGKILL');
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}

function environment(folder: string, ports: Ports): NodeJS.ProcessEnv {
  return {
    PATH: process.env.PATH,
    LANG: 'C.UTF-8',
    HOME: folder,
    ERL_CRASH_DUMP_SECONDS: '0',
    ERL_EPMD_ADDRESS: LOOPBACK,
    ERL_EPMD_PORT: String(ports.epmd),
    // For every Erlang process: no epmd but ours, loopback only, no spinning while idle.
    ERL_AFLAGS: '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none',
    RABBITMQ_SCHEDULER_BIND_TYPE: 'u',
    // Makes the start script become the server, so that signals reach it.
    RUNNING_UNDER_SYSTEMD: 'true',
    RABBITMQ_NODENAME: 'rabbit@localhost',
    RABBITMQ_DIST_PORT: String(ports.distribution),
    RABBITMQ_CTL_DIST_PORT_MIN: String(ports.control),
    RABBITMQ_CTL_DIST_PORT_MAX: String(ports.control),
    RABBITMQ_CONF_ENV_FILE: join(folder, 'rabbitmq-env.conf'),
    RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
    RABBITMQ_CONFIG_FILES: join(folder, 'conf.d'),
    RABBITMQ_ADVANCED_CONFIG_FILE: join(folder, 'advanced.config'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'enabled_plugins'),
    RABBITMQ_MNESIA_BASE: join(folder, 'data'),
    RABBITMQ_LOG_BASE: join(folder, 'log'),
  };
}

/** A server that has its ports but is still down. */
export async function reserveRabbit(options: RabbitServerOptions = {}): Promise<RabbitServer> {
  const [amqp, epmd, distribution, control] = await Promise.all([freePort(), freePort(), freePort(), freePort()]);
  return new RabbitServer({ amqp, epmd, distribution, control }, options);
}

export async function startRabbit(options: RabbitServerOptions = {}): Promise<RabbitServer> {
  const server = await reserveRabbit(options);
  try {
    await server.start();
  } catch (error) {
    await server.dispose();
    throw error;
  }
  return server;
}
