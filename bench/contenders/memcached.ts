/** memcached as a queue of two counters, over a bare socket, which is faster than any of its client libraries. */
import { once } from 'node:events';
import { connect } from 'node:net';
import { type MemcachedServer, startMemcached } from '../../test/support/memcached.js';
import type { Context } from '../harness/row.js';

export interface Memcached {
  server: MemcachedServer;
  /** Resolves to the replies, once they end with `ending`. */
  ask(commands: string, ending: string): Promise<string>;
}

export async function openMemcached({ defer }: Context): Promise<Memcached> {
  const server = await startMemcached(['-M', '-m', '1024']);
  defer(() => server.dispose());
  const socket = connect({ host: server.host, port: server.port, noDelay: true }).setEncoding('latin1');
  defer(() => socket.destroy());
  await once(socket, 'connect');
  let onData = (_: string): void => {};
  socket.on('data', (chunk: string) => onData(chunk));
  const ask: Memcached['ask'] = (commands, ending) =>
    new Promise((resolve) => {
      let replies = '';
      onData = (chunk) => {
        const tail = replies.slice(-ending.length) + chunk;
        replies += chunk;
        if (tail.endsWith(ending)) resolve(replies);
      };
      socket.write(commands, 'latin1');
    });
  return { server, ask };
}

export function setCommand(key: string, text: string): string {
  return `set ${key} 0 0 ${text.length}\r\n${text}\r\n`;
}
