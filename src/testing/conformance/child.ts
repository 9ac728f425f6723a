/** The process that forwards during a conformance test. It ends when it is killed, or with its parent. */
import { once } from 'node:events';
import type { ForwardOptions } from '../../client/forwarder/options.js';
import { open } from '../../client/open.js';
import type { Destination } from '../../destinations/contract.js';
import { dieAtOnce } from '../../platform/child-process.js';

export interface ChildOrders {
  readonly path: string;
  readonly queue: string;
  readonly module: string;
  readonly exportName: string;
  readonly options: unknown;
  readonly forward: ForwardOptions;
  /** Die as soon as a batch is at the broker, before the store is told. */
  readonly diesAfterSend: boolean;
}

async function main(): Promise<void> {
  process.on('disconnect', () => process.exit());
  const [orders] = (await once(process, 'message')) as [ChildOrders];
  const make = (await import(orders.module))[orders.exportName];
  if (typeof make !== 'function') throw new TypeError(`${orders.module} exports no function ${orders.exportName}.`);
  const store = await open({ path: orders.path });
  const destination: Destination = await make(orders.options);
  const dying: Destination = {
    onceOnly: destination.onceOnly === true,
    async send(messages, context) {
      await destination.send(messages, context);
      dieAtOnce();
    },
  };
  process.send?.({ onceOnly: dying.onceOnly }, () => {
    store.queue(orders.queue).forward(orders.diesAfterSend ? dying : destination, orders.forward);
  });
}

void main();
