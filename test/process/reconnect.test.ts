import { expect, onTestFinished, test } from 'vitest';
import { Connection } from '../../dist/ipc/connection.js';
import { Endpoint } from '../../dist/platform/endpoint.js';
import { openStore } from '../support/store.js';

test("a client's old connection ends when it connects again, so that no job is granted to it", async () => {
  const { store } = await openStore();
  await store.stats();
  const endpoint = new Endpoint(store.path);
  onTestFinished(() => endpoint.close());
  const states = [];
  const connect = async (client) => {
    const index = states.push('connecting') - 1;
    const connection = new Connection(
      endpoint,
      { isReturning: false, client },
      {
        onActivity() {},
        onWelcome: () => states.splice(index, 1, 'open'),
        onClose: () => states.splice(index, 1, 'closed'),
      },
    );
    onTestFinished(() => connection.close());
    await expect.poll(() => states[index]).toBe('open');
  };
  for (const client of ['one', 'another', undefined, undefined, 'one']) await connect(client);
  await expect.poll(() => states).toEqual(['closed', 'open', 'open', 'open', 'open']);
});
