/** What a power cut may leave of the files of a real process, worked out from its system calls. */
import { mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';

export const TRACED_CALLS = [
  ...['?open', 'openat', '?mkdir', 'mkdirat', '?rename', '?renameat', 'renameat2', '?link', 'linkat', '?unlink'],
  ...['unlinkat', 'lseek', 'write', 'writev', 'pwrite64', 'pwritev', 'copy_file_range', 'sendfile', 'ftruncate'],
  ...['fallocate', 'fsync', 'fdatasync'],
].join();
/** Whole lines of successful calls, with all their bytes and the path of each descriptor. */
export const TRACE_OPTIONS = ['-z', '-y', '-xx', '-s', '99999999'];

/** A file's bytes or a folder's entries: as on the disk, as the process sees them, and the changes in between. */
class Inode {
  unsynced = [];

  constructor(contents) {
    this.synced = contents;
    this.current = contents;
  }

  change(name, apply, isSynchronous = false) {
    this.current = apply(this.current);
    if (isSynchronous) this.synced = apply(this.synced);
    else this.unsynced.push({ name, apply, isEntry: this.current instanceof Map });
  }

  sync() {
    this.synced = this.current;
    this.unsynced = [];
  }
}

const load = (path) =>
  new Inode(
    statSync(path).isDirectory()
      ? new Map(readdirSync(path).map((name) => [name, load(join(path, name))]))
      : statSync(path).isFile()
        ? readFileSync(path)
        : Buffer.alloc(0),
  );
const resized = (bytes, size) => Buffer.concat([bytes], size);
const fromHex = (text) => Buffer.from(text.replaceAll('\\x', ''), 'hex');

export class TracedDisk {
  /** The lines that the process has printed so far. */
  said = [];
  #path;
  #root;
  #descriptors = new Map();

  /** All that is under `path` now counts as synced. */
  constructor(path) {
    this.#path = path;
    this.#root = load(path);
  }

  /** Applies one line of strace's. False if it changed nothing. */
  apply(line) {
    const [, call, args, result] = /^\d+ +(\w+)\((.*)\) += (.*)$/.exec(line) ?? [];
    if (!call) return false;
    const strings = Array.from(args.matchAll(/"([^"]*)"/g), ([, text]) => fromHex(text));
    const [first, second] = Array.from(args.matchAll(/\d+<([^>]*)>(?!\(deleted)/g), ([key, path]) => ({
      key,
      path: fromHex(path).toString(),
    }));
    const numbers = args.split(', ').map(Number);
    if (call === 'write' && args.startsWith('1<')) return this.said.push(strings[0].toString().trim()) > 0;
    if (/^(open|mkdir|rename|link|unlink)/.test(call)) return this.#name(call, strings.map(String), args, result);

    const target = call === 'copy_file_range' ? second : first;
    const inode = target && this.#find(target.path);
    if (!inode) return false;
    const name = basename(target.path);
    const descriptor = this.#descriptors.get(target.key);
    const sizeBytes = Number.parseInt(result, 10);
    if (call.endsWith('sync')) inode.sync();
    else if (call === 'lseek') descriptor.offset = sizeBytes;
    else if (call === 'ftruncate') inode.change(name, (bytes) => resized(bytes, numbers[1]));
    else if (call === 'fallocate')
      inode.change(name, (bytes) => resized(bytes, Math.max(bytes.length, numbers[2] + numbers[3])));
    else {
      const ownOffset = descriptor.appends ? inode.current.length : descriptor.offset;
      const offset = call.startsWith('pwrite') ? numbers.at(-1) : ownOffset;
      const source = second && this.#find((target === first ? second : first).path).current.subarray(offset);
      const written = (source ?? Buffer.concat(strings)).subarray(0, sizeBytes);
      if (!call.startsWith('pwrite')) descriptor.offset = offset + sizeBytes;
      const write = (bytes) =>
        sizeBytes === 0
          ? bytes
          : resized(bytes, Math.max(bytes.length, offset + sizeBytes)).fill(written, offset, offset + sizeBytes);
      inode.change(name, write, descriptor.isSynchronous);
    }
    return true;
  }

  /**
   * Some of the states that a cut may leave now, each a map from paths to bytes, or to `null` for a folder. Of the
   * unsynced changes they keep none, every name, any one change alone, or every name but one. `matters` picks that one.
   */
  *outcomes(matters) {
    const changes = new Set();
    this.#files((change) => changes.add(change));
    yield this.#files(() => false);
    yield this.#files(({ isEntry }) => isEntry);
    for (const one of [...changes].filter(({ name }) => matters(name))) {
      yield this.#files((change) => change === one);
      if (one.isEntry) yield this.#files((change) => change.isEntry && change !== one);
    }
  }

  #files(keeps, inode = this.#root, path = '.', files = new Map()) {
    const contents = inode.unsynced.filter(keeps).reduce((before, { apply }) => apply(before), inode.synced);
    files.set(path, contents instanceof Map ? null : contents);
    if (contents instanceof Map) for (const [name, each] of contents) this.#files(keeps, each, join(path, name), files);
    return files;
  }

  #find(path) {
    const names = relative(this.#path, path).split('/').filter(Boolean);
    return path.startsWith('/') ? names.reduce((inode, name) => inode?.current.get(name), this.#root) : undefined;
  }

  #name(call, [path, newPath], args, result) {
    const folder = this.#find(dirname(newPath ?? path));
    const inode = this.#find(path);
    const name = basename(newPath ?? path);
    const without = (entries, gone) => new Map([...entries].filter(([each]) => each !== gone));
    const enter = (entered, gone) => folder.change(name, (entries) => without(entries, gone).set(name, entered));
    // A socket gets its first name from a call that is not traced.
    if (!folder || (newPath && !inode)) return false;
    if (call.startsWith('mkdir')) enter(new Inode(new Map()));
    else if (call.startsWith('link')) enter(inode);
    else if (call.startsWith('rename')) enter(inode, basename(path));
    else if (call.startsWith('unlink')) folder.change(name, (entries) => without(entries, name));
    else {
      const flags = { appends: args.includes('O_APPEND'), isSynchronous: /O_D?SYNC/.test(args) };
      this.#descriptors.set(result, { offset: 0, ...flags });
      if (!inode) enter(new Inode(Buffer.alloc(0)));
      else if (args.includes('O_TRUNC')) inode.change(name, () => Buffer.alloc(0));
      else return false;
    }
    return true;
  }
}

export function writeFiles(files, folder) {
  for (const [path, bytes] of files) {
    if (bytes) writeFileSync(join(folder, path), bytes);
    else mkdirSync(join(folder, path), { recursive: true });
  }
}
