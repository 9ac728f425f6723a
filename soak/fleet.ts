/** The processes of the soak. Whatever is killed is replaced at once. */
import { type ChildProcess, fork } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { ownerPid, parentPid } from '../test/support/owner.js';
import { HANG_MS } from './features/exerciser.js';
import type { Order, Seating } from './member.js';
import type { Random } from './random.js';
import type { Setting } from './work.js';

/** The seats that work in each process: the main thread alone, beside a worker, and workers only. */
const CREWS = [[0], [0, 1], [1, 2]];
const WORKER_SEATS = CREWS.flatMap((seats, member) => seats.filter(Boolean).map((seat) => ({ member, seat })));
const OWNER_VICTIMS: ('engines' | 'owners')[][] = [['engines'], ['owners'], ['engines', 'owners']];
const OPEN_MAX_MS = 60_000;

export class Fleet {
  /** `owners` are the processes whose engine had the folder. */
  readonly kills = { processes: 0, engines: 0, owners: 0, threads: 0 };
  readonly troubles: string[] = [];
  readonly #setting: Setting;
  readonly #random: Random;
  readonly #members: ChildProcess[] = [];
  readonly #news = new EventEmitter();
  /** The name of the thread in each seat. */
  readonly #seated = new Map<string, string>();
  /** The seats whose thread has yet to open the store, or to settle. */
  readonly #awaited = new Set<string>();
  #threadCount = 0;
  #ownerKillCount = 0;

  constructor(setting: Setting, random: Random) {
    this.#setting = setting;
    this.#random = random;
    for (const member of CREWS.keys()) this.#start(member);
  }

  /** Resolves when every thread has the store open, and rejects if one hangs. */
  async ready(timeoutMs = OPEN_MAX_MS): Promise<void> {
    const signal = AbortSignal.timeout(timeoutMs);
    while (this.#awaited.size > 0) await once(this.#news, 'ready', { signal });
  }

  /** Resolves when every thread has seen the calls that it has made so far end, or has noted that they hang. */
  async settle(): Promise<void> {
    await this.ready();
    for (const place of this.#seated.keys()) this.#awaited.add(place);
    for (const child of this.#members) child.send('settle' satisfies Order);
    await this.ready(2 * HANG_MS);
  }

  /** Returns whether every thread lives on, as when only an engine is killed. */
  killOne(): boolean {
    const threadCount = this.#threadCount;
    const choice = this.#random(10);
    const anyMember = this.#random(CREWS.length);
    const { member, seat } = WORKER_SEATS[this.#random(WORKER_SEATS.length)];
    if (choice < 4 && this.#killOwner()) return this.#threadCount === threadCount;
    // A thread that is terminated in its first `open` can take its process with it (docs/guarantees.md).
    if (choice < 6 || this.#awaited.has(`${member} ${seat}`)) {
      this.kills.processes++;
      this.#start(anyMember);
    } else {
      this.kills.threads++;
      this.#order(member, seat);
    }
    return false;
  }

  async end(): Promise<void> {
    await Promise.all(this.#members.splice(0).map((child) => child.kill('SIGKILL') && once(child, 'exit')));
  }

  /** In turn: the engine, its application, and both at once. False if no living member's engine owns the folder. */
  #killOwner(): boolean {
    const engine = ownerPid(this.#setting.storePath);
    if (!engine) return false;
    const victims = OWNER_VICTIMS[this.#ownerKillCount % OWNER_VICTIMS.length];
    let member: number;
    try {
      const parent = parentPid(engine);
      member = this.#members.findIndex(({ pid }) => pid === parent);
      if (member < 0) return false;
      if (victims.includes('engines')) process.kill(engine, 'SIGKILL');
    } catch {
      return false; // It was on its way out after its thread.
    }
    if (victims.includes('owners')) this.#start(member);
    for (const victim of victims) this.kills[victim]++;
    this.#ownerKillCount++;
    return true;
  }

  #start(member: number): void {
    this.#members[member]?.kill('SIGKILL');
    const child = fork(new URL('./member.js', import.meta.url));
    this.#members[member] = child;
    child.on('error', () => {}); // An order for a process that was killed before it could read.
    child.on('message', (name) => {
      for (const [place, seated] of this.#seated) if (seated === name) this.#awaited.delete(place);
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
    const order: Seating = { seat, name: `t${this.#threadCount++}`, setting: this.#setting };
    this.#seated.set(`${member} ${seat}`, order.name);
    this.#awaited.add(`${member} ${seat}`);
    this.#members[member].send(order);
  }
}
