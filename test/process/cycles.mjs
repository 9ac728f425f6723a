// Opens and closes a store again and again, and prints what the process holds after a warm-up and at the end.
import { once } from 'node:events';
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { isMainThread, parentPort, Worker } from 'node:worker_threads';
import { open } from 'spillway';

const { path, count, mode } = JSON.parse(process.env.INPUT);

async function use() {
  const store = await open({ path });
  store.on('error', (error) => console.error(error));
  store.queue('q').push('.'.repeat(1000));
  store.queue('q').consume(() => {});
  await store.queue('q').onEmpty();
  return store;
}

async function cycle() {
  if (mode !== 'terminated workers') return (await use()).close();
  const worker = new Worker(new URL(import.meta.url));
  await once(worker, 'message');
  return worker.terminate();
}

async function holdings() {
  for (let round = 0; round < 3; round++) {
    globalThis.gc();
    await sleep(100);
  }
  const mappings = readFileSync('/proc/self/maps', 'utf8').trim().split('\n');
  const threads = readdirSync('/proc/self/task');
  const children = threads.map((thread) => readFileSync(`/proc/self/task/${thread}/children`, 'utf8')).join('');
  const files = readdirSync(path, { recursive: true });
  return {
    descriptors: readdirSync('/proc/self/fd').length,
    storeMappings: mappings.filter((line) => line.includes(path)).length,
    mappings: mappings.length,
    threads: threads.length,
    children: children.split(' ').length - 1,
    listeners: [process, process.stdout, process.stderr]
      .flatMap((emitter) => emitter.eventNames().map((name) => emitter.listenerCount(name)))
      .reduce((sum, each) => sum + each),
    files: files.length,
    diskBytes: files.reduce((sum, name) => sum + statSync(join(path, name)).blocks * 512, 0),
    heapBytes: process.memoryUsage().heapUsed,
    residentBytes: process.memoryUsage().rss,
  };
}

if (isMainThread) {
  for (const cycles of [5, count]) {
    for (let done = 0; done < cycles; done++) await cycle();
    while (mode === 'terminated workers' && readFileSync('/proc/locks', 'utf8').includes(`:${statSync(path).ino} `))
      await sleep(10);
    console.log(JSON.stringify(await holdings()));
  }
} else {
  await use();
  parentPort.postMessage('open');
}
