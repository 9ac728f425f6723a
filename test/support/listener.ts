import { once } from 'node:events';
import { createServer } from 'node:net';
import { onTestFinished } from 'vitest';
import { LOOPBACK } from './ports.js';

/** A plain server that answers whatever it reads, or with no `answer` hangs up. `heard` has what it read. */
export async function startListener(answer?) {
  const heard = [];
  const server = createServer((socket) => {
    socket.on('error', () => {});
    socket.on('data', (chunk) => {
      heard.push(chunk);
      if (answer) socket.write(answer(String(chunk)));
      else socket.destroy();
    });
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  onTestFinished(() => void server.close());
  return { host: LOOPBACK, port: server.address().port, heard };
}

export const isTlsHandshake = (bytes) => bytes[0] === 22;
