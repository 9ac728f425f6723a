/**
 * Runs an exported function on another thread or in another process. It sets itself up and returns a second function,
 * which the caller may then call any number of times, one call at a time.
 */
import { spawn } from 'node:child_process';
import { type EventEmitter, once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { MessagePort, Worker } from 'node:worker_threads';

export type Service<Settings, Input, Output> = (settings: Settings) => Promise<(input: Input) => Promise<Output>>;

export interface Remote<Input, Output> {
  call(input: Input): Promise<Output>;
  close(): Promise<void>;
}

/** `runtime` is the command that runs the process's script. */
export type Place = 'thread' | 'process' | { runtime: readonly string[] };

const HOST = fileURLToPath(new URL('./remote-host.js', import.meta.url));
const NODE = [process.execPath, '--expose-gc'];

/** `module` is the URL of the module that exports `service` under its own name. */
export async function startRemote<Settings, Input, Output>(
  place: Place,
  module: string,
  service: Service<Settings, Input, Output>,
  settings: Settings,
): Promise<Remote<Input, Output>> {
  const { host, send, end } = place === 'thread' ? inThread() : inProcess(place === 'process' ? NODE : place.runtime);
  const exited = once(host, 'exit');
  const failed = exited.then(([code, signal]) => {
    throw new Error(`${service.name} ended early (${signal ?? `code ${code}`}).`);
  });
  const ask = async (request: unknown): Promise<Output> => {
    send({ request }, request instanceof Object ? Object.values(request) : []);
    const [{ output }] = await Promise.race([once(host, 'message'), failed]);
    return output;
  };
  await ask({ module, name: service.name, settings });
  return {
    call: ask,
    async close() {
      end();
      await exited;
    },
  };
}

interface Channel {
  host: EventEmitter;
  send(message: object, parts: unknown[]): void;
  end(): void;
}

function inThread(): Channel {
  const worker = new Worker(HOST);
  const isPort = (part: unknown): part is MessagePort => part instanceof MessagePort;
  return {
    host: worker,
    send: (message, parts) => worker.postMessage(message, parts.filter(isPort)),
    end: () => void worker.terminate(),
  };
}

function inProcess(runtime: readonly string[]): Channel {
  const [command, ...args] = [...runtime, HOST];
  // Its output goes to stderr, since stdout is for results.
  const child = spawn(command, args, { stdio: ['ignore', 2, 2, 'ipc'] });
  return { host: child, send: (message) => child.send(message), end: () => child.connected && child.disconnect() };
}
