import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { CreateBucketCommand, S3Client, type S3ClientConfig } from '@aws-sdk/client-s3';
import { Daemon } from './daemon.js';
import { IS_EMULATED, MINIO } from './installed.js';
import { freePort, LOOPBACK } from './ports.js';

const [USER, PASSWORD, REGION] = ['tester', 'tester-password', 'us-east-1'];
const QUIET = { AWS_EC2_METADATA_DISABLED: 'true', AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: 'true' };
Object.assign(process.env, QUIET);

/** A real MinIO with a port and a folder of its own. Call `dispose` at the end. */
export class S3Server {
  readonly port: number;
  /** All that the SDK of another process needs. The host is an address, so the SDK uses path style. */
  readonly env: Readonly<Record<string, string>>;
  readonly #folder = mkdtempSync(join(tmpdir(), 'spillway-s3-'));
  readonly #daemon: Daemon;
  readonly #clients: S3Client[] = [];
  #bucketCount = 0;

  constructor(port: number) {
    this.port = port;
    this.env = {
      ...QUIET,
      AWS_ENDPOINT_URL: `http://${LOOPBACK}:${port}`,
      AWS_REGION: REGION,
      AWS_ACCESS_KEY_ID: USER,
      AWS_SECRET_ACCESS_KEY: PASSWORD,
    };
    const folders = [join(this.#folder, 'data'), '--certs-dir', join(this.#folder, 'certs')];
    const command = [MINIO, 'server', ...folders, '--address', `${LOOPBACK}:${port}`];
    this.#daemon = new Daemon(port, IS_EMULATED ? ['qemu-x86_64', ...command] : command, {
      PATH: process.env.PATH,
      HOME: this.#folder,
      MINIO_ROOT_USER: USER,
      MINIO_ROOT_PASSWORD: PASSWORD,
      MINIO_UPDATE: 'off',
      MINIO_BROWSER: 'off',
    });
  }

  /** It tries its port, lets it go, and then listens for some time before it serves. */
  async start(): Promise<void> {
    await this.#daemon.start();
    const health = `${this.env.AWS_ENDPOINT_URL}/minio/health/cluster`;
    while (!(await fetch(health).catch(() => undefined))?.ok) await sleep(50);
  }

  /** `port` may be that of a proxy. */
  client(port: number = this.port, config: S3ClientConfig = {}): S3Client {
    const credentials = { accessKeyId: USER, secretAccessKey: PASSWORD };
    const endpoint = `http://${LOOPBACK}:${port}`;
    const client = new S3Client({ region: REGION, endpoint, forcePathStyle: true, credentials, ...config });
    this.#clients.push(client);
    return client;
  }

  /** Makes an empty bucket, and returns its name. */
  async bucket(): Promise<string> {
    const name = `bucket-${++this.#bucketCount}`;
    await this.client().send(new CreateBucketCommand({ Bucket: name }));
    return name;
  }

  async dispose(): Promise<void> {
    for (const client of this.#clients) client.destroy();
    await this.#daemon.end('SIGKILL');
    rmSync(this.#folder, { recursive: true, force: true });
  }
}

export async function startS3(): Promise<S3Server> {
  const server = new S3Server(await freePort());
  await server.start();
  return server;
}
