import { createHash } from 'node:crypto';
import { closeSync, existsSync, openSync, readdirSync, readFileSync, statSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { open } from 'spillway';
import { startScript } from '../support/script.js';
import { range, tempFolder } from '../support/store.js';

/** A message that names its number, and can be found in a file. */
export function text(number, sizeBytes = 100) {
  return `<message ${number}>`.padEnd(sizeBytes, '.');
}

export function numberIn(data) {
  const number = Number(/^<message (\d+)>\.*$/.exec(data)?.[1]);
  if (Number.isNaN(number)) throw new Error(`A torn message was handed out: ${String(data).slice(0, 80)}`);
  return number;
}

/** A store that `prepare` has worked on, and that was then closed. */
export async function closedStore(prepare, options = {}) {
  const path = tempFolder();
  const store = await open({ path, laneBytes: 2 ** 18, maxWaitMs: 30_000, ...options });
  store.on('dead', () => {});
  await prepare(store.queue('q', { codec: 'raw' }), store);
  await store.close();
  return path;
}

export function storeOf(count, sizeBytes) {
  return closedStore((queue) => {
    for (const number of range(count)) queue.push(text(number, sizeBytes));
  });
}

/** The numbers of the waiting messages in order, then of the delayed ones. */
export async function waitingIn(store, name = 'q') {
  const numbers = [];
  for await (const page of store.queue(name).pages()) for (const { data } of page) numbers.push(numberIn(data));
  return numbers;
}

/** Forwards the queue until it is empty, and returns the numbers as they arrived. */
export async function drain(store, name = 'q') {
  const numbers = [];
  const send = async (messages) => {
    for (const { data } of messages) numbers.push(numberIn(data));
  };
  const forwarder = store.queue(name).forward({ send }, { initialPerSecond: Infinity });
  await store.queue(name).onEmpty();
  await forwarder.close();
  return numbers;
}

/** Opens and drains the store in a process of its own, so that a native crash shows as its signal. */
export async function drainInChild(path) {
  const script = startScript(new URL('./fixtures/drain.mjs', import.meta.url), { path });
  const { signal } = await script.ended;
  if (signal) return { signal };
  if (script.lines.length === 0) throw new Error(script.stderr);
  const outcome = JSON.parse(script.lines[0]);
  return { ...outcome, numbers: outcome.texts?.map(numberIn) };
}

export function overwrite(file, position, bytes) {
  const fd = openSync(file, 'r+');
  writeSync(fd, bytes, 0, bytes.length, position);
  closeSync(fd);
}

/** Replaces every copy of a message in the file with junk. */
export function spoil(file, number) {
  const bytes = readFileSync(file);
  const seal = `<message ${number}>`;
  for (let at = bytes.indexOf(seal); at >= 0; at = bytes.indexOf(seal, at + 1)) {
    overwrite(file, at, Buffer.alloc(seal.length, '#'));
  }
}

/** Where the data file's pages of one kind start: 1 for branches, 2 for leaves, 4 for large values. */
export function pagesOf(path, kind) {
  const bytes = readFileSync(join(path, 'data.mdb'));
  const starts = range(bytes.length / 4096).map((page) => page * 4096);
  return starts.filter((at) => at > 0 && bytes.readUInt32LE(at) === at / 4096 && bytes.readUInt16LE(at + 18) === kind);
}

export function keptIn(path) {
  const folder = join(path, 'damaged');
  return existsSync(folder) ? readdirSync(folder).map((name) => readFileSync(join(folder, name))) : [];
}

/** A digest of each file, leaving out locks, which hold nothing. */
export function digestsOf(path) {
  const names = readdirSync(path, { recursive: true }).filter((name) => !name.endsWith('lock'));
  const files = names.filter((name) => statSync(join(path, name)).isFile());
  const digest = (name) =>
    createHash('sha256')
      .update(readFileSync(join(path, name)))
      .digest('hex');
  return Object.fromEntries(files.map((name) => [name, digest(name)]));
}

/** Numbers from 0 up to 1 that depend only on the seed. */
export function seededRandom(seed) {
  let count = 0;
  let pool = Buffer.alloc(0);
  return () => {
    if (count % 1024 === 0) pool = createHash('shake128', { outputLength: 4096 }).update(`${seed} ${count}`).digest();
    return pool.readUInt32LE((count++ % 1024) * 4) / 2 ** 32;
  };
}

export function junk(sizeBytes, seed = 1) {
  return createHash('shake128', { outputLength: sizeBytes }).update(`${seed}`).digest();
}
