import { once } from 'node:events';
import { createServer } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import { buffer } from 'node:stream/consumers';
import { onTestFinished } from 'vitest';
import { LOOPBACK } from '../support/ports.js';

/** A server that hands each request to `handle` before its body is read. */
export async function listen(handle, tls?) {
  const server = tls ? createTlsServer(tls, handle) : createServer(handle);
  await once(server.listen(0, LOOPBACK), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = server.address();
  return { server, port, url: `${tls ? 'https' : 'http'}://${LOOPBACK}:${port}/hook` };
}

/** Notes each request. `answer` gives a status, a status with headers, or nothing if it deals with the response. */
export async function startReceiver(answer = (_request, _response) => 204, tls?) {
  const requests = [];
  const listening = await listen(async (incoming, response) => {
    const bytes = await buffer(incoming).catch(() => undefined);
    if (!bytes) return;
    const { method, url, headers } = incoming;
    const request = { method, url, headers, bytes, text: String(bytes), at: performance.now(), status: 0 };
    requests.push(request);
    const [status, answerHeaders] = [await answer(request, response)].flat();
    request.status = status;
    if (status) response.writeHead(status, answerHeaders).end();
  }, tls);
  const accepted = () => requests.filter(({ status }) => status >= 200 && status < 300);
  return { ...listening, requests, accepted, numbers: () => accepted().flatMap(({ text }) => JSON.parse(text)) };
}
