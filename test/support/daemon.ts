import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { LOOPBACK } from './ports.js';

/** A server program that is ready once its port takes connections. It leads a process group, which ends with it. */
export class Daemon {
  readonly #port: number;
  readonly #command: readonly string[];
  readonly #env: NodeJS.ProcessEnv;
  #child: ChildProcess | undefined;

  constructor(port: number, command: readonly string[], env: NodeJS.ProcessEnv = process.env) {
    this.#port = port;
    this.#command = command;
    this.#env = env;
  }

  async start(): Promise<void> {
    if (this.#child) return;
    const [program, ...args] = this.#command;
    // Node closes this input when the program ends, and so does the death of the test run. Either ends the group.
    const guard = 'exec 3<&0; (read _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null';
    const child = spawn('sh', ['-c', guard, 'sh', program, ...args], { env: this.#env, detached: true });
    this.#child = child;
    let log = '';
    for (const output of [child.stdout, child.stderr]) {
      output.on('data', (chunk: Buffer) => {
        log = log.slice(-4000) + chunk;
      });
    }
    child.on('close', () => {
      this.#child = undefined;
    });
    while (!(await listens(this.#port))) {
      if (this.#child !== child) throw new Error(`${program} ended before it was ready:\n${log}`);
      await sleep(25);
    }
  }

  async end(signal: NodeJS.Signals): Promise<void> {
    if (!this.#child) return;
    const closed = once(this.#child, 'close');
    this.#child.kill(signal);
    await closed;
  }
}

async function listens(port: number): Promise<boolean> {
  const socket = connect(port, LOOPBACK);
  try {
    await once(socket, 'connect');
    return true;
  } catch {
    return false;
  } finally {
    socket.destroy();
  }
}
