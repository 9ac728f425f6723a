/** The instances, as an orchestrator runs them: each is asked to stop, and then its folder is deleted. */
import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Role, Setting } from './facts.js';

export type Instance = Readonly<{ role: Role; child: ChildProcess; ended: Promise<void> }>;

/** As in Kubernetes. */
const GRACE_MS = 30_000;

export class Deployment {
  readonly troubles: string[] = [];
  readonly #setting: Setting;
  readonly #running = new Set<Instance>();
  #startCount = 0;

  constructor(setting: Setting) {
    this.#setting = setting;
  }

  /** Resolves once it has its store open, or has ended. */
  async start(options: Omit<Role, 'name'> = {}): Promise<Instance> {
    const role = { ...options, name: `i${this.#startCount++}` };
    const child = fork(new URL('./instance.js', import.meta.url), [JSON.stringify({ setting: this.#setting, role })]);
    const ended = once(child, 'exit').then(async ([code, signal]) => {
      this.#running.delete(instance);
      if (code !== 0) this.troubles.push(`${role.name} ended with ${signal ?? code}.`);
      await rm(join(this.#setting.folder, role.name), { recursive: true, force: true, maxRetries: 5 });
    });
    const instance = { role, child, ended };
    this.#running.add(instance);
    await Promise.race([once(child, 'message'), ended]);
    return instance;
  }

  async stop({ child, ended }: Instance): Promise<void> {
    child.kill('SIGTERM');
    const timer = setTimeout(() => child.kill('SIGKILL'), GRACE_MS);
    await ended;
    clearTimeout(timer);
  }

  async end(): Promise<void> {
    await Promise.all([...this.#running].map(({ child, ended }) => child.kill('SIGKILL') && ended));
  }
}
