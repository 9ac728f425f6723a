import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { MongoClient } from 'mongodb';
import { makeCertificates } from './certificates.js';
import { Daemon } from './daemon.js';
import { IS_EMULATED } from './installed.js';
import { EMULATOR, MONGOD } from './mongod.js';
import { freePort, LOOPBACK } from './ports.js';

/** A real MongoDB with a port and data of its own. It takes connections with and without TLS. Call `dispose` at the end. */
export class MongodbServer {
  readonly password = 'mongo-s3cret-word';
  readonly port: number;
  /** For a user who may read and write the database `app`, and no more. */
  readonly url: string;
  /** May do anything. */
  readonly client: MongoClient;
  readonly certificates: ReturnType<typeof makeCertificates>;
  readonly #folder = mkdtempSync(join(tmpdir(), 'spillway-mongodb-'));
  readonly #daemon: Daemon;

  constructor(port: number, replicaSet: boolean) {
    this.port = port;
    this.url = this.urlAt(port);
    this.client = new MongoClient(this.urlAt(port, `root:${this.password}`), { authSource: 'admin' });
    this.certificates = makeCertificates(this.#folder);
    const { caFile, certFile, keyFile } = this.certificates;
    const pemFile = join(this.#folder, 'server.pem');
    writeFileSync(pemFile, `${readFileSync(certFile)}${readFileSync(keyFile)}`);
    const secretFile = join(this.#folder, 'members.key');
    writeFileSync(secretFile, 'membersecret', { mode: 0o600 });
    this.#daemon = new Daemon(port, [
      ...(IS_EMULATED ? EMULATOR : []),
      ...[MONGOD, '--dbpath', this.#folder, '--bind_ip', LOOPBACK, '--port', String(port), '--nounixsocket'],
      ...['--tlsMode', 'allowTLS', '--tlsCertificateKeyFile', pemFile, '--tlsCAFile', caFile],
      ...['--tlsAllowConnectionsWithoutCertificates', '--setParameter', 'enableTestCommands=1'],
      ...['--setParameter', 'diagnosticDataCollectionEnabled=false'],
      ...(replicaSet ? ['--replSet', 'rs', '--keyFile', secretFile] : ['--auth']),
    ]);
  }

  /** Direct, so that a client does not go round a proxy to the address that the server gives for itself. */
  urlAt(port: number, credentials = `app:${this.password}`): string {
    return `mongodb://${credentials && `${credentials}@`}${LOOPBACK}:${port}/app?directConnection=true`;
  }

  start(): Promise<void> {
    return this.#daemon.start();
  }

  async dispose(): Promise<void> {
    await this.client.close();
    await this.#daemon.end('SIGKILL');
    rmSync(this.#folder, { recursive: true, force: true });
  }
}

export async function startMongodb({ replicaSet = true } = {}): Promise<MongodbServer> {
  const server = new MongodbServer(await freePort(), replicaSet);
  await server.start();
  // On loopback, anyone may set the server up until it has a user.
  const stranger = new MongoClient(server.urlAt(server.port, ''));
  const admin = stranger.db('admin');
  const members = [{ _id: 0, host: `${LOOPBACK}:${server.port}` }];
  if (replicaSet) await admin.command({ replSetInitiate: { _id: 'rs', members } });
  while (!(await admin.command({ hello: 1 })).isWritablePrimary) await sleep(100);
  await admin.command({ createUser: 'root', pwd: server.password, roles: ['root'] });
  await stranger.close();
  await server.client.db('app').command({ createUser: 'app', pwd: server.password, roles: ['readWrite'] });
  return server;
}
