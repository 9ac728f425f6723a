import { grep } from '../support/grep.js';

/** Whatever a test expects to be erased has GONE in it, and whatever it expects to stay has KEPT. */
export const remainsIn = (path) => grep(path, /GONE[\w-]*/g);
export const filesWithRemains = (path) => [...new Set(remainsIn(path).map((line) => line.split(':')[0]))];

/** Every part of the message carries the mark. */
export function pushMarked(queue, mark, options = {}) {
  return queue.push(`${mark}-body`, { name: `${mark}-name`, headers: { to: `${mark}-header` }, ...options });
}

export async function drain(queue, handler = () => {}, options = {}) {
  const consumer = queue.consume(handler, options);
  await queue.onEmpty();
  await consumer.close();
}

export async function dataIn(queue, state) {
  return (await queue.peek({ limit: Infinity, ...(state && { state }) })).map(({ data }) => data);
}
