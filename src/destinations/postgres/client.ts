/** One connection to the server. */
import { addAbortListener } from 'node:events';
import { readFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import pg from 'pg';
import { kindOf } from '../../base/errors.js';
import { BlockedError } from '../contract.js';
import { checkPeer } from '../peers.js';
import type { Address } from './address.js';

checkPeer('pg');

const KEEP_ALIVE_MS = 10_000;

export async function connectClient(address: Address, lifetime: AbortController): Promise<pg.Client> {
  const { settings, channelBinding = 'disable', connectTimeoutMs } = address;
  // Older versions of pg check the certificate of an IP address against "localhost".
  const ssl = settings.ssl && { host: settings.host, ...(await readTlsFiles(address)), ...Object(settings.ssl) };
  lifetime.signal.throwIfAborted();
  const client = new pg.Client({
    ...settings,
    ssl,
    enableChannelBinding: channelBinding !== 'disable',
    connectionTimeoutMillis: connectTimeoutMs,
    keepAlive: true,
    keepAliveInitialDelayMillis: KEEP_ALIVE_MS,
  });
  client.on('error', (error) => lifetime.abort(error));
  addAbortListener(lifetime.signal, () => socketOf(client).destroy());
  if (channelBinding === 'require') requireChannelBinding(client, lifetime);
  await client.connect();
  return client;
}

/** Asked for each time, since TLS replaces it. */
export function socketOf(client: pg.Client): Socket {
  return client.connection.stream as Socket;
}

/** They are read for each connection, so that renewed ones are found. */
async function readTlsFiles({ tlsFiles = [] }: Address): Promise<Record<string, Buffer>> {
  const files: Record<string, Buffer> = {};
  for (const { parameter, option, path } of tlsFiles) {
    files[option] = await readFile(path).catch((error) => {
      const problem = `postgres: the file that ${parameter} names cannot be read (${kindOf(error)}).`;
      throw new BlockedError(problem, { nothingSent: true });
    });
  }
  return files;
}

/** `pg` binds a login to its TLS session only if the server offers that. This hangs up on any other login, unanswered. */
function requireChannelBinding(client: pg.Client, lifetime: AbortController): void {
  const refuse = (reason = 'the server offers no login with it'): void =>
    lifetime.abort(
      new BlockedError(`postgres: url has channel_binding=require, but ${reason}.`, { nothingSent: true }),
    );
  if (!('enableChannelBinding' in client)) refuse('pg has it only from 8.14');
  lifetime.signal.throwIfAborted();
  let hasServerProof = false;
  client.connection
    .on('authenticationCleartextPassword', () => refuse())
    .on('authenticationMD5Password', () => refuse())
    .on('authenticationSASL', ({ mechanisms }) => mechanisms.includes('SCRAM-SHA-256-PLUS') || refuse())
    // `pg` checks the proof, and fails if it is wrong.
    .on('authenticationSASLFinal', () => {
      hasServerProof = true;
    })
    .on('readyForQuery', () => hasServerProof || refuse());
}
