import { afterAll, expect } from 'vitest';
import { startRefusingBroker } from '../kafka/refusing-broker.js';
import { conforms, PROXY_LIMIT_BYTES } from '../support/conformance.js';
import { recordsIn, startMockKafka } from '../support/kafka.js';

const { brokers, dispose } = await startMockKafka();
afterAll(dispose);
let made = 0;

conforms('kafka', {
  module: new URL('../kafka/proxied.mjs', import.meta.url),
  poison: 'poison',
  maxRequestBytes: PROXY_LIMIT_BYTES,
  async target() {
    const topic = `topic-${++made}`;
    const refusing = await startRefusingBroker();
    let refusedPassword = '';
    return {
      port: Number(brokers[0].split(':')[1]),
      options(address) {
        if (!address.wrongPassword) return { ...address, topic };
        refusedPassword = address.wrongPassword;
        return { ...address, port: refusing.port, topic };
      },
      async read() {
        expect(String(refusing.logins)).toContain(refusedPassword);
        return (await recordsIn(brokers, topic)).map(({ payload }) => JSON.parse(payload));
      },
      close: refusing.close,
    };
  },
});
