// A process or a worker thread that runs the functions a test sends it. See `startPeer`.
import { once } from 'node:events';
import { Session } from 'node:inspector';
import { runInThisContext } from 'node:vm';
import { parentPort } from 'node:worker_threads';
import { open } from 'spillway';

const send = (message) => (parentPort ? parentPort.postMessage(message) : process.send(message));
const self = {
  events: [],
  /** Tells the test something, also while this thread is blocked. */
  say: (word) => send({ word }),
  /** Runs source in the engine's thread, between two turns. The inspector is the one way in. */
  plant(source) {
    const inspector = new Session();
    inspector.connect();
    inspector.once('NodeWorker.attachedToWorker', ({ params: { sessionId } }) => {
      const params = { expression: `setImmediate(() => { ${source} })` };
      const message = JSON.stringify({ id: 1, method: 'Runtime.evaluate', params });
      inspector.post('NodeWorker.sendMessageToWorker', { sessionId, message });
    });
    const planted = once(inspector, 'NodeWorker.receivedMessageFromWorker');
    inspector.post('NodeWorker.enable', { waitForDebuggerOnStart: false });
    return planted.then(() => inspector.disconnect());
  },
  async open(options) {
    self.store = await open(options);
    self.queue = self.store.queue('q');
    for (const event of ['error', 'dead', 'drop', 'down']) {
      self.store.on(event, (detail) => self.events.push(detail.code ?? event));
    }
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
