/**
 * Real files, locks, mappings and LMDB, in a temporary folder. Each use is a step of its process, and is undone by its
 * death. The times of files, a full or failing disk and what a power cut leaves are simulated.
 */
import * as fs from 'node:fs';
import { createRequire } from 'node:module';
import { constants } from 'node:os';
import { basename, join } from 'node:path';
import * as lmdb from 'lmdb';
import { memoryFolder } from './folder.js';
import type { Machine, Process } from './machine.js';

// biome-ignore lint/suspicious/noExplicitAny: these pass on whatever the product gives to Node or to C.
export type Call = (...values: any[]) => any;
type Snapshot = Map<string, Buffer>;

const koffi: typeof import('koffi') = createRequire(import.meta.url)('koffi');
const { EIO, ENOSPC } = constants.errno;
const BOOT_ID = '/proc/sys/kernel/random/boot_id';
const PAGE_BYTES = 4096;
const SNAPSHOTS_MAX = 5;
const MiB = 2 ** 20;
const [PROT_READ_WRITE, MAP_FIXED_PRIVATE_ANONYMOUS] = [3, 0x32];

const libc = koffi.load(null as never);
const bound = new Map<string, Call>();

function bind(prototype: string): Call {
  if (!bound.has(prototype)) bound.set(prototype, libc.func(prototype));
  return bound.get(prototype) as Call;
}

const mmap = bind('intptr_t mmap(uintptr_t, size_t, int, int, int, int64_t)');
const systemError = (code: string): Error => Object.assign(new Error(`${code}: simulated`), { code });

export class Disk {
  readonly root = memoryFolder();
  /** No file can grow. */
  isFull = false;
  /** The data file gets only what it needs, so that a full disk is felt at once. */
  isTight = false;
  /** Commits and synced writes fail, some of them after they have happened. */
  isFailing = false;
  readonly #machine: Machine;
  /** By inode. They stand in for the times of files, which come from a real clock. */
  readonly #changeCounts = new Map<number, number>();
  /** The names of the store folders that are in use. */
  readonly #folders = new Set<string>();
  #folderCount = 0;
  #snapshots: Snapshot[] = [];
  #bootCount = 0;
  #hasRefusedAhead = false;

  constructor(machine: Machine) {
    this.#machine = machine;
    this.#boot();
  }

  remove(): void {
    fs.rmSync(this.root, { recursive: true });
  }

  /** The path for a new store. */
  newFolder(): string {
    const name = `store${++this.#folderCount}`;
    this.#folders.add(name);
    return join(this.root, name);
  }

  /** No process will use it again. Its files stay until the end, so that no inode is given out twice. */
  abandon(folder: string): void {
    this.#folders.delete(basename(folder));
  }

  /** Notes a state that the kernel may have written out. */
  snapshot(): void {
    if (this.#snapshots.length === SNAPSHOTS_MAX)
      this.#snapshots.splice(this.#machine.random.integer(1, SNAPSHOTS_MAX - 1), 1);
    this.#snapshots.push(this.#readUnsynced());
  }

  /** Once every process has gone. Each page that was never synced is as in any snapshot, and a file may be gone or back. */
  losePower(): void {
    const { random } = this.#machine;
    const latest = this.#readUnsynced();
    const snapshots = [...this.#snapshots, latest];
    const staleShare = random.pick([0, 0.1, 0.5, 1]);
    const pick = (name: string): Buffer | undefined =>
      (random.chance(staleShare) ? random.pick(snapshots) : latest).get(name);
    for (const name of new Set(snapshots.flatMap((files) => [...files.keys()]))) {
      // The first flush of a lane syncs the names in its folder, and so does the making of a store.
      const sizeBytes = (name.includes('/side/') ? pick(name) : latest.get(name))?.length;
      fs.rmSync(join(this.root, name), { force: true });
      if (sizeBytes === undefined) continue;
      const bytes = Buffer.alloc(sizeBytes);
      for (let at = 0; at < sizeBytes; at += PAGE_BYTES)
        pick(name)
          ?.subarray(at, at + PAGE_BYTES)
          .copy(bytes, at);
      fs.writeFileSync(join(this.root, name), bytes);
    }
    this.#boot();
    this.#snapshots = [this.#readUnsynced()];
  }

  #boot(): void {
    fs.writeFileSync(join(this.root, 'boot'), `boot ${++this.#bootCount}`);
  }

  #readUnsynced(): Snapshot {
    const exists = (name: string): boolean => fs.existsSync(join(this.root, name));
    const inside = (name: string): string[] =>
      exists(name)
        ? fs
            .readdirSync(join(this.root, name))
            .sort()
            .map((file) => join(name, file))
        : [];
    const names = [...this.#folders]
      .flatMap((at) => [`${at}/ring`, `${at}/data.seal`, ...inside(`${at}/lanes`), ...inside(`${at}/side`)])
      .filter((name) => !name.endsWith('.journal'));
    return new Map(names.filter(exists).map((name) => [name, fs.readFileSync(join(this.root, name))]));
  }

  #noteChange(inode: number): void {
    this.#changeCounts.set(inode, (this.#changeCounts.get(inode) ?? 0) + 1);
  }

  #refuseIfFull(): void {
    if (this.isFull) throw systemError('ENOSPC');
  }

  /** The modules through which a process reaches the disk. `libcCalls` take the place of C functions. */
  modulesFor(process: Process, libcCalls: Record<string, Call>) {
    const descriptors = new Set<number>();
    const databases = new Set<{ close(): unknown }>();
    process.onGone.push(() => {
      for (const database of databases) database.close();
      for (const fd of descriptors) fs.closeSync(fd);
    });
    const files = this.#files(descriptors);
    const stepFirst = (_: object, name: string): unknown => {
      const member = files[name] ?? (fs as Record<string, unknown>)[name];
      if (typeof member !== 'function') return member;
      const call: Call = (...values) => {
        this.#machine.step(process, 'call');
        return member(...values);
      };
      return Object.assign(call, member);
    };
    return {
      descriptors,
      'node:fs': new Proxy({}, { get: stepFirst }),
      'node:fs/promises': { open: this.#openInBackground(process, files) },
      koffi: this.#koffi(process, libcCalls),
      lmdb: { ABORT: lmdb.ABORT, open: this.#openDatabase(process, databases) },
    };
  }

  #files(descriptors: Set<number>): Record<string, Call> {
    const withTimes =
      (stat: Call): Call =>
      (...values) => {
        const stats = stat(...values);
        if (typeof stats?.ino === 'number') stats.mtimeMs = stats.ctimeMs = this.#changeCounts.get(stats.ino) ?? 0;
        return stats;
      };
    const closeSync = (fd: number): void => {
      if (!descriptors.delete(fd)) this.#machine.fail('A descriptor was closed twice.');
      else fs.closeSync(fd);
    };
    return {
      openSync: (path, flags, mode) => {
        const fd = fs.openSync(path === BOOT_ID ? join(this.root, 'boot') : path, flags, mode);
        descriptors.add(fd);
        return fd;
      },
      closeSync,
      close: closeSync,
      fsyncSync: () => {},
      statSync: withTimes(fs.statSync),
      fstatSync: withTimes(fs.fstatSync),
      statfsSync: () => ({ bsize: PAGE_BYTES, bavail: this.isFull ? 0 : MiB }),
      readdirSync: (path) => fs.readdirSync(path).sort(),
      readFileSync: (path, options) => {
        if (String(path).startsWith('/proc')) throw systemError('ENOENT');
        return fs.readFileSync(path, options);
      },
      writeFileSync: (file, contents) => {
        this.#refuseIfFull();
        fs.writeFileSync(file, contents);
      },
      ftruncateSync: (fd, sizeBytes) => {
        fs.ftruncateSync(fd, sizeBytes);
        this.#noteChange(fs.fstatSync(fd).ino);
      },
    };
  }

  /** Each call happens some time after it is made, and is heard of later still. What it writes is synced. */
  #openInBackground(process: Process, files: Record<string, Call>): Call {
    const machine = this.#machine;
    const later = async <Result>(work: () => Result): Promise<Result> => {
      await machine.sleep(machine.random.scale(0.01, 3), process);
      try {
        return work();
      } finally {
        await machine.sleep(machine.random.scale(0.01, 30), process);
      }
    };
    return async (path, flags = 'r', mode) => {
      const fd = await later(() => files.openSync(path, flags, mode));
      const write: Call = (bytes, start, length, offset) => {
        this.#refuseIfFull();
        if (this.isFailing) throw systemError('EIO');
        return { bytesWritten: fs.writeSync(fd, bytes, start, length, offset) };
      };
      return {
        fd,
        write: (...values: unknown[]) => later(() => write(...values)),
        truncate: (sizeBytes: number) => later(() => fs.ftruncateSync(fd, sizeBytes)),
        sync: () => later(() => {}),
        close: () => later(() => files.closeSync(fd)),
      };
    };
  }

  #koffi(process: Process, libcCalls: Record<string, Call>): object {
    /** By address. Holding the memory keeps its addresses from being given to anything else. */
    const mappings = new Map<bigint, Uint8Array>();
    let lastAddressed: Uint8Array;
    let errno = 0;
    process.onDeath.push(() => {
      for (const [address, { length }] of mappings)
        mmap(address, length, PROT_READ_WRITE, MAP_FIXED_PRIVATE_ANONYMOUS, -1, 0);
    });
    const func = (prototype: string): Call => {
      const name = /(\w+)\(/.exec(prototype)?.[1] as string;
      const real = libcCalls[name] ?? bind(prototype);
      return (...values) => {
        const memory = lastAddressed;
        this.#machine.step(process, 'call');
        if (name === 'fallocate' && !this.#hasRoom(values[0], values[2] + values[3])) {
          errno = ENOSPC;
          return -1;
        }
        if (name === 'mmap' && values[4] >= 0) mappings.set(values[0], memory);
        else if (name === 'mmap') mappings.delete(values[0]);
        const result = real(...values);
        errno = koffi.errno();
        return result;
      };
    };
    const address = (memory: Uint8Array): bigint => {
      lastAddressed = memory;
      return koffi.address(memory);
    };
    return { load: () => ({ func }), address, errno: () => errno };
  }

  #hasRoom(fd: number, endBytes: number): boolean {
    const growthBytes = endBytes - fs.fstatSync(fd).size;
    if (this.isFull) return growthBytes <= 0;
    if (this.isTight && growthBytes >= 8 * MiB) return false;
    // The engine first asks for a MiB more than it needs.
    const isAhead =
      growthBytes >= MiB && !this.#hasRefusedAhead && fs.readlinkSync(`/proc/self/fd/${fd}`).endsWith('.mdb');
    this.#hasRefusedAhead = this.isTight && isAhead;
    return !this.#hasRefusedAhead;
  }

  #openDatabase(process: Process, databases: Set<{ close(): unknown }>): Call {
    const machine = this.#machine;
    return (options) => {
      machine.step(process, 'call');
      const database = lmdb.open(options) as unknown as Record<string, Call> & { close(): unknown };
      const { ino } = fs.statSync(options.path);
      const isCopy = !options.path.endsWith('.mdb');
      let hasWritten = false;
      const failedCommit = (code: number): Error => Object.assign(new Error('The commit failed.'), { code });
      const write =
        (name: string): Call =>
        (...values) => {
          const result = database[name](...values);
          hasWritten ||= result;
          return result;
        };
      const own: Record<string, Call> = {
        putSync: write('putSync'),
        removeSync: write('removeSync'),
        transactionSync: (work) => {
          machine.checkAlive(process);
          hasWritten = false;
          database.transactionSync(() => {
            const abort = work();
            machine.checkAlive(process);
            hasWritten &&= abort === undefined;
            if (!hasWritten) return abort;
            machine.step(process, 'before commit');
            // Only a copy grows as it is written. The data file has its room beforehand.
            if (this.isFull && isCopy) throw failedCommit(ENOSPC);
            if (this.isFailing && machine.random.chance(0.8)) throw failedCommit(EIO);
          });
          if (!hasWritten) return;
          this.#noteChange(ino);
          const hasFailed = this.isFailing;
          machine.step(process, 'after commit');
          if (hasFailed) throw failedCommit(EIO);
        },
        close: () => databases.delete(database) && database.close(),
      };
      databases.add(database);
      return new Proxy(own, { get: (_, name: string) => (own[name] ??= database[name].bind(database)) });
    };
  }
}
