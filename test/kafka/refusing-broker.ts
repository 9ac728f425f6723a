import { once } from 'node:events';
import { createServer } from 'node:net';
import Encoder from 'kafkajs/src/protocol/encoder.js';
import { LOOPBACK } from '../support/ports.js';

const [SASL_HANDSHAKE, API_VERSIONS, SASL_AUTHENTICATE] = [17, 18, 36];
const SASL_AUTHENTICATION_FAILED = 58;

const versions = (api, max) => new Encoder().writeInt16(api).writeInt16(0).writeInt16(max);
const ANSWERS = {
  [API_VERSIONS]: (reply) =>
    reply
      .writeInt16(0)
      .writeArray([versions(SASL_HANDSHAKE, 1), versions(SASL_AUTHENTICATE, 0)])
      .writeInt32(0),
  [SASL_HANDSHAKE]: (reply) => reply.writeInt16(0).writeArray(['PLAIN']),
  [SASL_AUTHENTICATE]: (reply) =>
    reply
      .writeInt16(SASL_AUTHENTICATION_FAILED)
      .writeString('Authentication failed: Invalid username or password')
      .writeBytes(''),
};

/** The mock has no SASL. This speaks just enough of the protocol to refuse every login, and lists those. */
export async function startRefusingBroker() {
  const logins = [];
  const server = createServer((socket) => {
    // Each request is small and awaits its reply, so it comes as one chunk.
    socket
      .on('error', () => {})
      .on('data', (request) => {
        const api = request.readInt16BE(4);
        if (api === SASL_AUTHENTICATE) logins.push(String(request));
        const reply = ANSWERS[api](new Encoder().writeInt32(request.readInt32BE(8)));
        socket.write(new Encoder().writeBytes(reply.buffer).buffer);
      });
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  return { port: server.address().port, logins, close: () => void server.close() };
}
