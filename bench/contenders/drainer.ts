/** A process that only forwards. It imports little, so that its memory is Spillway's and not the benchmark's. */
import { open } from 'spillway';
import { anonymousBytes, type Figures } from '../harness/figures.js';
import { listDestination } from './brokers.js';
import { QUEUE, ROOMY } from './spillway.js';

const SAMPLE_MS = 50;

export async function drainer(path: string): Promise<(redisUrl: string) => Promise<Figures>> {
  return async (redisUrl) => {
    const store = await open({ path, ...ROOMY });
    const queue = store.queue(QUEUE);
    const samples: number[] = [];
    const timer = setInterval(() => samples.push(anonymousBytes()), SAMPLE_MS);
    queue.forward(await listDestination(redisUrl), { initialPerSecond: Infinity });
    await queue.onEmpty();
    clearInterval(timer);
    const memory = Math.max(anonymousBytes(), ...samples);
    await store.close();
    return { memory };
  };
}
