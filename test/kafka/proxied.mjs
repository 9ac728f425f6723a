import { connect } from 'node:net';
import { Kafka, Partitioners } from 'kafkajs';
import { kafka } from 'spillway/kafka';

/** Every connection goes through the proxy, whatever address the broker gives for itself. */
export default function proxied({ host, port, wrongPassword, topic }) {
  const client = new Kafka({
    brokers: [`${host}:${port}`],
    retry: { initialRetryTime: 20 },
    sasl: wrongPassword && { mechanism: 'plain', username: 'app', password: wrongPassword },
    socketFactory: ({ onConnect }) => connect({ host, port }, onConnect),
  });
  return kafka({
    producer: (settings) => client.producer({ ...settings, createPartitioner: Partitioners.DefaultPartitioner }),
    topic,
    key: ({ data }) => (data === 'poison' ? 1 : 'key'),
  });
}
