import { MAX_MESSAGE_BYTES, sharedBroker } from '../rabbitmq/broker.js';
import { conforms, PROXY_LIMIT_BYTES } from '../support/conformance.js';

const { server, newQueue, takeValues } = await sharedBroker();

conforms('rabbitmq', {
  module: 'spillway/rabbitmq',
  exportName: 'rabbitmq',
  poison: 'x'.repeat(MAX_MESSAGE_BYTES),
  maxRequestBytes: PROXY_LIMIT_BYTES,
  async target() {
    const queue = await newQueue();
    return {
      port: server.port,
      options: ({ port, wrongPassword = server.password }) => ({
        url: server.urlAt(port).replace(server.password, wrongPassword),
        queue,
      }),
      read: () => takeValues(queue),
    };
  },
});
