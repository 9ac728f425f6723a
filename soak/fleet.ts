/** The processes of the soak. Whatever is killed is replaced at once. */
import { type ChildProcess, fork } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { readFileSync } from 'node:fs';
import { ownerPid } from '../test/support/owner.js';
import type { Order } from './member.js';
import type { Random } from './random.js';
import type { Setting } from './work.js';

/** The seats that work in each process: the main thread alone, beside a worker, and workers only. */
const CREWS = [[0], [0, 1], [1, 2]];
const WORKER_SEATS = CREWS.flatMap((seats, member) => seats.filter(Boolean).map((seat) => ({ member, seat })));
const OPEN_MAX_MS = 60_000;

export class Fleet {
  readonly kills = { processes: 0, owners: 0, threads: 0 };
  readonly troubles: string[] = [];
  readonly #setting: Setting;
  readonly #random: Random;
  readonly #members: ChildProcess[] = [];
  readonly #news = new EventEmitter();
  /** The seats whose thread has yet to open the store, and that thread's name. */
  readonly #opening = new Map<string, string>();
  #threadCount = 0;

  constructor(setting: Setting, random: Random) {
    this.#setting = setting;
    this.#random = random;
    for (const member of CREWS.keys()) this.#start(member);
  }

  /** Resolves when every thread has the store open, and rejects if one hangs. */
  async ready(): Promise<void> {
    const signal = AbortSignal.timeout(OPEN_MAX_MS);
    while (this.#opening.size > 0) await once(this.#news, 'ready', { signal });
  }

  killOne(): void {
    const choice = this.#random(10);
    const anyMember = this.#random(CREWS.length);
    const { member, seat } = WORKER_SEATS[this.#random(WORKER_SEATS.length)];
    if (choice < 3 && this.#killOwner()) {
      this.kills.owners++;
    } else if (choice < 6) {
      this.kills.processes++;
      this.#start(anyMember);
    } else {
      this.kills.threads++;
      this.#order(member, seat);
    }
  }

  async end(): Promise<void> {
    await Promise.all(this.#members.splice(0).map((child) => child.kill('SIGKILL') && once(child, 'exit')));
  }

  /** False if no living member, nor the engine process of one, owns the folder. */
  #killOwner(): boolean {
    const owner = ownerPid(this.#setting.storePath);
    if (!owner) return false;
    const pids = this.#members.map(({ pid }) => pid);
    if (pids.includes(owner)) {
      this.#start(pids.indexOf(owner));
      return true;
    }
    try {
      const parent = Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${owner}/status`, 'utf8'))?.[1]);
      return pids.includes(parent) && process.kill(owner, 'SIGKILL');
    } catch {
      return false; // It was on its way out after its thread.
    }
  }

  #start(member: number): void {
    this.#members[member]?.kill('SIGKILL');
    const child = fork(new URL('./member.js', import.meta.url));
    this.#members[member] = child;
    child.on('error', () => {}); // An order for a process that was killed before it could read.
    child.on('message', (name) => {
      for (const [place, awaited] of this.#opening) if (awaited === name) this.#opening.delete(place);
      this.#news.emit('ready');
    });
    child.on('exit', (code, signal) => {
      if (child.killed && signal === 'SIGKILL') return;
      this.troubles.push(`A process ended by itself (${signal ?? code}).`);
      if (this.#members[member] === child) this.#start(member);
    });
    for (const seat of CREWS[member]) this.#order(member, seat);
  }

  #order(member: number, seat: number): void {
    const order: Order = { seat, name: `t${this.#threadCount++}`, setting: this.#setting };
    this.#opening.set(`${member} ${seat}`, order.name);
    this.#members[member].send(order);
  }
}
