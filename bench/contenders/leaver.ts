/** A process that only hands a store over. It imports little, so that its memory is Spillway's and not the benchmark's. */
import { open } from 'spillway';
import { directory } from 'spillway/handoff';
import { anonymousBytes, type Figures } from '../harness/figures.js';
import { checkCount } from '../harness/messages.js';

const SAMPLE_MS = 50;

export async function leaver(path: string): Promise<(place: string) => Promise<Figures>> {
  return async (place) => {
    const store = (await open({ path, handoff: directory(place) })).on('pressure', () => {});
    const { messages, usedBytes } = await store.stats();
    let memory = 0;
    const timer = setInterval(() => {
      try {
        memory = Math.max(memory, anonymousBytes());
      } catch {
        // The engine has just ended.
      }
    }, SAMPLE_MS);
    const startedAt = performance.now();
    const { handedOff = 0 } = await store.close();
    const close = performance.now() - startedAt;
    clearInterval(timer);
    checkCount('Messages handed over', handedOff, messages.waiting + messages.delayed);
    return { close, throughput: (usedBytes * 1000) / close, memory };
  };
}
