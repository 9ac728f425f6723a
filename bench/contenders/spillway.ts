/** Spillway as the rows use it, on this thread and elsewhere. */
import { type CodecName, type OpenOptions, open, type PushOptions, type Queue, type Store } from 'spillway';
import { type Holder, inTurns, sms, smsBytes, type Visit } from '../harness/messages.js';
import { type Remote, startRemote } from '../harness/remote.js';
import type { Context, Site } from '../harness/row.js';

export const QUEUE = 'bench';
/** Ten million messages do not fit under the default cap. */
export const ROOMY = { maxBytes: 4 * 2 ** 30, maxWaitMs: 60_000 };

export async function openStore(
  context: Pick<Context, 'folder' | 'defer'>,
  options: Partial<OpenOptions> = {},
): Promise<Store> {
  const store = await open({ path: context.folder, ...options });
  context.defer(() => store.close({ timeoutMs: 0 }));
  // Outages and purges are part of the work.
  return store.on('down', () => {}).on('drop', () => {});
}

export interface Opened extends Holder {
  store: Store;
  queue: Queue;
}

export async function openQueue(context: Site, codec?: CodecName): Promise<Opened> {
  const store = await openStore(context);
  const queue = store.queue(QUEUE, { codec });
  return { store, queue, takeAll: (visit) => takeAll(queue, visit) };
}

async function takeAll(queue: Queue, visit: Visit): Promise<void> {
  for await (const page of queue.pages()) for (const { data } of page) visit(data);
  await queue.purge({ state: 'waiting' });
}

/** Pushes messages 0 to `count - 1`, and waits until they are in LMDB. */
export async function fill({ store, queue }: Opened, count: number): Promise<void> {
  await inTurns(count, (index) => queue.push(sms(index)));
  await store.stats();
}

interface Share {
  first: number;
  count: number;
}

/** A producer for another thread: each call pushes a share of the messages and flushes. */
export async function producer(path: string): Promise<(share: Share) => Promise<void>> {
  const store = (await open({ path })).on('drop', () => {});
  const queue = store.queue(QUEUE);
  return async ({ first, count }) => {
    await inTurns(count, (index) => queue.push(sms(first + index)));
    await store.flush();
  };
}

export async function startProducer(context: Context): Promise<Remote<Share, void>> {
  const remote = await startRemote('thread', import.meta.url, producer, context.folder);
  context.defer(() => remote.close());
  return remote;
}

export async function stocker(
  path: string,
): Promise<(order: { count: number; options?: PushOptions }) => Promise<void>> {
  return async ({ count, options }) => {
    const store = await open({ path, ...ROOMY });
    const queue = store.queue(QUEUE);
    const message = smsBytes(0);
    await inTurns(count, () => queue.push(message, options));
    await store.close();
  };
}

/** Leaves a backlog in the folder. Another process does it, so that it costs this one no memory. */
export async function stock(path: string, count: number, options?: PushOptions): Promise<void> {
  const remote = await startRemote('process', import.meta.url, stocker, path);
  await remote.call({ count, options });
  await remote.close();
}
