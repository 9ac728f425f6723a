import { openStore, range } from '../support/store.js';

/** Records what it is sent. `before` may throw or wait. */
export function sink(before = () => {}, traits = {}) {
  const got = [];
  const calls = [];
  const send = async (messages, context) => {
    calls.push({ ...context.batch, data: messages.map(({ data }) => data) });
    await before(messages, context, calls.length);
    for (const { data } of messages) got.push(data);
  };
  return { got, calls, send, ...traits };
}

export async function backlog(count, options) {
  const opened = await openStore(options);
  const queue = opened.store.queue('q');
  const ids = queue.pushMany(range(count));
  return { ...opened, queue, ids };
}

export const never = () => new Promise(() => {});
export const fast = { initialPerSecond: Infinity };
