import { afterAll } from 'vitest';
import { conforms } from '../support/conformance.js';
import { recordsIn, startMockKafka } from '../support/kafka.js';

const { brokers, dispose } = await startMockKafka();
afterAll(dispose);
let made = 0;

conforms('kafka', {
  module: new URL('../kafka/proxied.mjs', import.meta.url),
  poison: 'poison',
  target() {
    const topic = `topic-${++made}`;
    return {
      port: Number(brokers[0].split(':')[1]),
      options: (address) => ({ ...address, topic }),
      read: async () => (await recordsIn(brokers, topic)).map(({ payload }) => JSON.parse(payload)),
    };
  },
});
