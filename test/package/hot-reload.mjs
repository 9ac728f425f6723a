// Loads the whole package afresh again and again, as a development server does.
import { cpSync, readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';

const { path, copies, closes } = JSON.parse(process.env.INPUT);
const entry = createRequire(import.meta.url).resolve('spillway');
const dist = dirname(dirname(entry));
const stores = [];
let loads = 0;

async function reload() {
  const copy = join(copies, String(loads++));
  cpSync(dist, copy, { recursive: true, filter: (file) => !file.endsWith('.d.ts') });
  const { open } = await import(pathToFileURL(join(copy, relative(dist, entry))));
  const store = await open({ path });
  store.queue('q').push(loads);
  stores.push(new WeakRef(store));
  const { waiting } = (await store.stats()).queues.q;
  if (closes) await store.close();
  return waiting;
}

function measure() {
  return {
    descriptors: readdirSync('/proc/self/fd').length,
    threads: readdirSync('/proc/self/task').length,
    lanes: readdirSync(join(path, 'lanes')).length,
    listeners: process.eventNames().reduce((sum, name) => sum + process.listenerCount(name), 0),
  };
}

for (let round = 0; round < 2; round++) await reload();
const before = measure();
for (let round = 0; round < 11; round++) await reload();
const waiting = await reload();
const after = measure();
await sleep(0);
globalThis.gc();
console.log(JSON.stringify({ before, after, waiting, kept: stores.filter((store) => store.deref()).length }));
