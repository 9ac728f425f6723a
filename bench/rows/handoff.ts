/** How long a full store takes to leave. */
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { open, type PushOptions } from 'spillway';
import { leaver } from '../contenders/leaver.js';
import { QUEUE } from '../contenders/spillway.js';
import { sms } from '../harness/messages.js';
import { startRemote } from '../harness/remote.js';
import type { Contender, Row } from '../harness/row.js';
import { under } from '../harness/targets.js';

const LEAVER_MODULE = new URL('../contenders/leaver.js', import.meta.url).href;
const PUSHES_PER_TURN = 1000;

async function fillUp(
  path: string,
  maxBytes: number,
  optionsOf: (index: number) => PushOptions | undefined,
): Promise<void> {
  await using store = (await open({ path, maxBytes, maxWaitMs: 60_000 })).on('pressure', () => {});
  const queue = store.queue(QUEUE);
  try {
    for (let index = 0; ; index++) {
      queue.push(sms(index), optionsOf(index));
      if (index % PUSHES_PER_TURN === 0) await nextTurn();
    }
  } catch (error) {
    if ((error as { code?: string }).code !== 'ERR_STORE_FULL') throw error;
  }
}

/** Here `count` is in KiB. */
function leaving(name: string, optionsOf: (index: number) => PushOptions | undefined): Contender {
  return {
    name: `Spillway, ${name}`,
    guarantee: 'synced in the place before it leaves the store',
    count: 2 ** 20,
    targets: [under('close', 30_000)],
    async setUp({ folder, count }) {
      const path = join(folder, 'store');
      await fillUp(path, count * 1024, optionsOf);
      return async () => {
        const remote = await startRemote('process', LEAVER_MODULE, leaver, path);
        return remote.call(join(folder, 'place')).finally(() => remote.close());
      };
    },
  };
}

export const HANDOFF_ROW: Row = {
  id: 'handoff',
  title: 'Handing a full store of 1 GiB over to a folder',
  isOnce: true,
  contenders: [
    leaving('plain messages', () => undefined),
    leaving('jobs in 10,000 groups', (index) => ({ group: `group ${index % 10_000}` })),
  ],
};
