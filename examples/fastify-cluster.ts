/**
 * A web service in several processes that answers at once, whether or not Redis is up.
 *
 *   npm run build:tools && node build/examples/fastify-cluster.js
 *   curl -H 'content-type: application/json' -d '{"email":"ada@example.com"}' http://127.0.0.1:3000/signup
 */
import cluster from 'node:cluster';
import Fastify from 'fastify';
import { open, SpillwayError } from 'spillway';
import { redisList } from 'spillway/redis';

const {
  HOST = '127.0.0.1',
  PORT = '3000',
  WORKERS = '2',
  REDIS_URL = 'redis://127.0.0.1:6379',
  STORE_PATH = './data/outbox',
  STORE_MAX_BYTES = String(2 ** 30),
} = process.env;

function onStop(stop: () => unknown): void {
  let isStopping = false;
  // Ctrl-C reaches every process, and the primary then passes it on, so a worker hears it twice.
  for (const signal of ['SIGINT', 'SIGTERM']) {
    process.on(signal, () => {
      if (!isStopping) stop();
      isStopping = true;
    });
  }
}

function supervise(): void {
  let isStopping = false;
  const start = (): void => {
    const worker = cluster.fork();
    // Only one that has been up is replaced: a failure to start would just repeat.
    worker.once('listening', () => worker.once('exit', () => isStopping || start()));
    worker.once('exit', (code) => {
      if (code) process.exitCode = 1;
    });
  };
  for (let index = 0; index < Number(WORKERS); index++) start();
  onStop(() => {
    isStopping = true;
    for (const worker of Object.values(cluster.workers ?? {})) worker?.process.kill('SIGTERM');
  });
}

async function serve(): Promise<void> {
  // Every worker does the same. One of them forwards, and another takes over if it dies.
  const store = await open({ path: STORE_PATH, maxBytes: Number(STORE_MAX_BYTES) });
  const emails = store.queue<{ to: string }>('emails');
  emails.forward(redisList({ url: REDIS_URL, key: 'emails', command: 'RPUSH' }));

  const app = Fastify();
  const body = { type: 'object', required: ['email'], properties: { email: { type: 'string', maxLength: 254 } } };
  app.post<{ Body: { email: string } }>('/signup', { schema: { body } }, (request, reply) => {
    try {
      reply.code(202).send({ id: emails.push({ to: request.body.email }) });
    } catch (error) {
      if (!(error instanceof SpillwayError)) throw error;
      reply.code(503).header('retry-after', 5).send({ code: error.code });
    }
  });
  app.get('/ready', (_, reply) => {
    const health = store.health();
    reply.code(health.accepting ? 200 : 503).send(health);
  });
  app.get('/metrics', (_, reply) => {
    reply.type('text/plain; version=0.0.4; charset=utf-8');
    return store.metrics();
  });

  await app.listen({ host: HOST, port: Number(PORT) });
  onStop(async () => {
    // The server first, since requests under way still push.
    await app.close();
    const { remaining } = await store.close({ timeoutMs: 2000 });
    console.log(`worker ${process.pid} stopped; ${remaining} messages are kept`);
    cluster.worker?.disconnect();
  });
  console.log(`worker ${process.pid} is listening`);
}

if (cluster.isPrimary) supervise();
else await serve();
