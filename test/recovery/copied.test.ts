import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { cpSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { quickFolder, SteppedStore } from './stepped-store.js';

test('a copy of a store whose engine died in a turn is checked without a time limit', async () => {
  const [folder, copy] = [quickFolder(), quickFolder()];
  const store = await SteppedStore.open(folder);
  store.dataFile.transact(() => {
    cpSync(folder, copy, { recursive: true });
    return { messageCount: 0, hasAdded: false };
  });
  store.abandon();

  const children = [];
  const note = (message) => children.push(message.process);
  subscribe('child_process', note);
  onTestFinished(() => void unsubscribe('child_process', note));
  (await SteppedStore.open(copy)).abandon();
  expect(children.map(({ spawnargs }) => JSON.parse(spawnargs[3]))).toEqual([{ folder: copy, lastCommit: 0 }]);
});
