/** Kafka's destination against librdkafka's mock, which shows what the client costs and nothing of a broker. */
import type { Destination } from 'spillway';
import { startMockKafka } from '../../test/support/kafka.js';
import type { Holder } from '../harness/messages.js';
import type { Context } from '../harness/row.js';
import { KEY } from './peers.js';

/** The mock keeps only its last few MiB, so `takeAll` goes by the offsets and visits `undefined`. */
export async function openKafka({ defer }: Context): Promise<Holder & { destination: Destination }> {
  const { brokers, dispose } = await startMockKafka();
  defer(dispose);
  const { Kafka, logLevel, Partitioners } = (await import('kafkajs')).default;
  const client = new Kafka({ brokers, logLevel: logLevel.NOTHING });
  const admin = client.admin();
  await admin.connect();
  defer(() => admin.disconnect());
  let taken = 0;
  return {
    destination: (await import('spillway/kafka')).kafka({
      producer: (settings) => client.producer({ createPartitioner: Partitioners.DefaultPartitioner, ...settings }),
      topic: KEY,
    }),
    async takeAll(visit) {
      const total = (await admin.fetchTopicOffsets(KEY)).reduce((sum, { high }) => sum + Number(high), 0);
      for (; taken < total; taken++) visit(undefined);
    },
  };
}
