// A process or a worker thread that runs the functions a test sends it. See `startPeer`.
import { pathToFileURL } from 'node:url';
import { runInThisContext } from 'node:vm';
import { parentPort } from 'node:worker_threads';
import * as spillway from 'spillway';

const send = (message) => (parentPort ? parentPort.postMessage(message) : process.send(message));
const self = {
  events: [],
  errors: [],
  /** Tells the test something, also while this thread is blocked. */
  say: (word) => send({ word }),
  /** `build` is the folder of a changed copy of the package. */
  async open({ build, ...options }) {
    const { open } = build ? await import(pathToFileURL(`${build}/index.js`)) : spillway;
    self.store = await open(options);
    self.queue = self.store.queue('q');
    for (const event of ['error', 'dead', 'drop', 'down']) {
      self.store.on(event, (detail) => self.events.push(detail.code ?? event));
    }
    self.store.on('error', ({ message, stack }) => self.errors.push({ message, stack }));
  },
};

(parentPort ?? process).on('message', async ({ id, source, input }) => {
  try {
    send({ id, result: await runInThisContext(`(${source})`)(self, input) });
  } catch ({ code, message }) {
    send({ id, error: { code, message } });
  }
});
self.say('listening');
if (!parentPort) process.on('disconnect', () => process.exit());
