/** A place in a bucket, on S3 or a server like it. */
import type { S3Client } from '@aws-sdk/client-s3';
import { doubled, jittered } from '../base/backoff.js';
import { codeOf } from '../base/errors.js';
import { checkOptions, invalidOption, matching, required, rule } from '../base/options.js';
import { sleep } from '../base/waiting.js';
import { isBrokenPipe } from '../platform/errno.js';
import { checked } from './checked.js';
import type { Place } from './place.js';
import { loadS3Library, type S3Library } from './s3-library.js';

export interface S3Options {
  /** An `S3Client` of `@aws-sdk/client-s3`. It stays yours to destroy. */
  client: { send(command: never): Promise<unknown> };
  /** It must exist. */
  bucket: string;
  /** A folder in the bucket: `api` and `api/` are the same. Default: the top of the bucket. */
  prefix?: string;
}

const RULES = {
  client: required(rule('an S3Client', (value) => typeof (value as Partial<S3Client> | null)?.send === 'function')),
  bucket: required(matching("a bucket's name or ARN", /^([\w.-]+|arn:\S+)$/)),
  prefix: matching("a path such as 'api/', with no empty, '.' or '..' part", /^((?!\.\.?(\/|$))[^/]+(\/|$))*$/),
};

/** The object on which If-None-Match is tried. It stays, since deleting it would spoil another store's trial. */
const PROBE = '.spillway-probe';
const [CONFLICT, PRECONDITION_FAILED, NOT_IMPLEMENTED] = [409, 412, 501];
const CONFLICT_TRIES = 8;
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [50, 1000];

export function s3(options: S3Options): Place {
  checkOptions('s3', options, RULES);
  return checked(new S3Place(options));
}

class S3Place implements Place {
  readonly description: string;
  readonly #library: S3Library = loadS3Library();
  readonly #client: S3Client;
  readonly #bucket: string;
  readonly #prefix: string;
  #refusesOverwrites = false;

  constructor({ client, bucket, prefix = '' }: S3Options) {
    this.#client = client as S3Client;
    this.#bucket = bucket;
    this.#prefix = prefix === '' || prefix.endsWith('/') ? prefix : `${prefix}/`;
    this.description = `s3://${bucket}/${this.#prefix}`;
  }

  async list(abortSignal: AbortSignal): Promise<string[]> {
    const request = { Bucket: this.#bucket, Prefix: this.#prefix, Delimiter: '/' };
    const names: string[] = [];
    for (let token: string | undefined; ; ) {
      const command = new this.#library.ListObjectsV2Command({ ...request, ContinuationToken: token });
      const page = await despiteHangUp(() => this.#client.send(command, { abortSignal }));
      for (const { Key = '' } of page.Contents ?? []) names.push(Key.slice(this.#prefix.length));
      if (!page.IsTruncated) return names.filter((name) => name !== PROBE);
      token = page.NextContinuationToken;
      if (!token) throw new Error('The server cut the list short, and gave no way to go on.');
    }
  }

  async read(name: string, abortSignal: AbortSignal): Promise<Uint8Array | undefined> {
    const command = new this.#library.GetObjectCommand(this.#address(name));
    const reply = await despiteHangUp(() => this.#client.send(command, { abortSignal })).catch(unlessNoSuchKey);
    return reply?.Body?.transformToByteArray();
  }

  async create(name: string, bytes: Uint8Array, signal: AbortSignal): Promise<boolean> {
    if (!this.#refusesOverwrites) await this.#probe(signal);
    let found: Uint8Array | undefined;
    try {
      if (await this.#putIfAbsent(name, bytes, signal)) return true;
    } catch (error) {
      // The reply may be all that was lost. A server may also refuse a long request by hanging up.
      found = await this.read(name, signal).catch(() => undefined);
      if (!found) throw error;
    }
    // The client tries again by itself, so what was there first may be our own.
    found ??= await this.read(name, signal);
    return found !== undefined && Buffer.compare(found, bytes) === 0;
  }

  async delete(name: string, abortSignal: AbortSignal): Promise<void> {
    const command = new this.#library.DeleteObjectCommand(this.#address(name));
    await despiteHangUp(() => this.#client.send(command, { abortSignal })).catch(unlessNoSuchKey);
  }

  async #probe(signal: AbortSignal): Promise<void> {
    const put = (): Promise<boolean> => this.#putIfAbsent(PROBE, Buffer.from('spillway\n'), signal);
    try {
      this.#refusesOverwrites = !(await put()) || !(await put());
    } catch (error) {
      if (statusOf(error) !== NOT_IMPLEMENTED) throw error;
    }
    if (this.#refusesOverwrites) return;
    throw invalidOption(
      `The server of ${this.description} does not honour If-None-Match, so two stores could take the same backlog. ` +
        'Use a server with conditional writes, or directory().',
    );
  }

  async #putIfAbsent(name: string, bytes: Uint8Array, abortSignal: AbortSignal): Promise<boolean> {
    const command = new this.#library.PutObjectCommand({ ...this.#address(name), Body: bytes, IfNoneMatch: '*' });
    for (let tries = 1; ; tries++) {
      try {
        await despiteHangUp(() => this.#client.send(command, { abortSignal }));
        return true;
      } catch (error) {
        if (statusOf(error) === PRECONDITION_FAILED) return false;
        // A conflict with another request for the same key decides nothing.
        if (statusOf(error) !== CONFLICT || tries === CONFLICT_TRIES) throw error;
      }
      await sleep(jittered(doubled(FIRST_PAUSE_MS, tries, LONGEST_PAUSE_MS)));
    }
  }

  #address(name: string): { Bucket: string; Key: string } {
    return { Bucket: this.#bucket, Key: this.#prefix + name };
  }
}

/** MinIO drops its connection after a 412, which fails the next request of a client that is set to try only once. */
async function despiteHangUp<Reply>(send: () => Promise<Reply>): Promise<Reply> {
  try {
    return await send();
  } catch (error) {
    if (codeOf(error) !== 'ECONNRESET' && !isBrokenPipe(error)) throw error;
    return send();
  }
}

function statusOf(error: unknown): number | undefined {
  return (error as { $metadata?: { httpStatusCode?: number } } | undefined)?.$metadata?.httpStatusCode;
}

/** Not by its status: a missing bucket is a 404 too. */
function unlessNoSuchKey(error: unknown): undefined {
  if ((error as Error | undefined)?.name !== 'NoSuchKey') throw error;
}
