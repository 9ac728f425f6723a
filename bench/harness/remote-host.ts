/** The far end of `startRemote`. A failure is left uncaught, which ends this host and fails the call. */
import { parentPort } from 'node:worker_threads';

let serve = async (request: unknown): Promise<unknown> => {
  const { module, name, settings } = request as { module: string; name: string; settings: unknown };
  serve = await (await import(module))[name](settings);
  return undefined;
};

(parentPort ?? process).on('message', async ({ request }: { request: unknown }) => {
  const reply = { output: await serve(request) };
  if (parentPort) parentPort.postMessage(reply);
  else process.send?.(reply);
});
process.on('disconnect', () => process.exit());
