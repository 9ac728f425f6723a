/** The built product, loaded so that each simulated process has its own copy of every module, over its own Node. */
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { compileFunction } from 'node:vm';
import { build, type Plugin } from 'esbuild';

export interface Programs {
  library(): typeof import('spillway');
  recovery(): { verify(path: string): Promise<{ problems: string[] }> };
  engine(): Promise<unknown>;
  check(): Promise<unknown>;
}

/** A change to one built file. `find` must occur there exactly once. */
export type Edit = Readonly<{ file: string; find: string; put: string }>;

/** What a process gets in place of these. */
const GLOBALS = [
  ...['process', 'globalThis', 'performance', 'Atomics', 'queueMicrotask'],
  ...['setTimeout', 'clearTimeout', 'setInterval', 'clearInterval', 'setImmediate', 'clearImmediate'],
];

/** What `PROBES` reads. A size takes the place of the product's own. */
export interface Probes {
  keysPerTurn?: number;
  /** How much a turn takes from the lanes. */
  intakeBytes?: number;
  /** Of a handoff: a part, a piece of one, what a turn reads for a part, and what a taker offers at a time. */
  partBytes?: number;
  pieceBytes?: number;
  readBytes?: number;
  stepBytes?: number;
  /** Hears of each call that an engine is about to answer. */
  beforeAnswer?: (name: string) => void;
  /** Is shown the data file after each turn. */
  afterTurn?: ((rows: Rows) => void) | undefined;
}

type Rows = { allKeys(prefix: number[]): Iterable<number[]>; getJson<Value>(key: number[]): Value | undefined };

export interface Host {
  readonly globals: Record<string, unknown>;
  now(): number;
  random(): number;
  readonly probes: Probes;
  reach(what: string): void;
  /** One export of a module of Node's, or of LMDB. */
  take(module: string, name: string): unknown;
}

type Copy = (host: Host) => Programs;
/** Call `release` once no code of that process can run any more. */
export type Product = (role: string, host: Host) => Programs & { release(): void };

const ENTRY = `Object.assign($programs, {
  library: () => require('./index.js'),
  recovery: () => require('./recovery/index.js'),
  engine: () => import('./engine/main.js'),
  check: () => import('./recovery/child.js'),
});`;

/** Let a seed make turns small, and tell it of steps that the public API does not show. `$&` is the text that was found. */
export const PROBES: Record<string, [find: string, put: string][]> = {
  'engine/queues/floods.js': [
    ['const KEYS_PER_TURN =', '$& simulated.probes.keysPerTurn ??'],
    ['queue.unadmitted.addAll(', "simulated.reach('a push is stored unadmitted'); $&"],
  ],
  'engine/intake-budget.js': [['const MAX_BYTES =', '$& simulated.probes.intakeBytes ??']],
  'engine/engine.js': [['this.#hasStarted = true;', '$& simulated.probes.afterTurn?.(this.#dataFile.rows);']],
  'engine/service.js': [['const answer = this.#handlers[name](', 'simulated.probes.beforeAnswer?.(name); $&']],
  'engine/handoff/part-writer.js': [
    ['const PART_BYTES =', '$& simulated.probes.partBytes ??'],
    ['const PIECE_BYTES =', '$& simulated.probes.pieceBytes ??'],
  ],
  'engine/handoff/leaving.js': [['const TURN_BYTES =', '$& simulated.probes.readBytes ??']],
  'client/handoff/taker.js': [
    ['const STEP_BYTES =', '$& simulated.probes.stepBytes ??'],
    ['holdings.holds = holds;', "$& if (obstacle) simulated.reach('taking in stops for the ' + obstacle.kind);"],
  ],
  'engine/direct/takings-sink.js': [
    ["if (taking === 'delivered')", "simulated.reach('in a tapped lane: ' + taking); $&"],
  ],
  'engine/batches/spans.js': [
    ['const spans = [', "if (batch.spans.length) simulated.reach('a batch from a tap is stored in parts'); $&"],
  ],
};

function withProbes(file: string, source: string): string {
  return (PROBES[file] ?? []).reduce((text, [find, put]) => text.replace(find, put), source);
}

export async function loadProduct(dist: string, edit?: Edit): Promise<Product> {
  const require = createRequire(import.meta.url);
  let isEdited = false;
  const plugin: Plugin = {
    name: 'simulated',
    setup({ onResolve, onLoad }) {
      onResolve({ filter: /^(node:|lmdb$)/ }, ({ path }) => ({ path, namespace: 'simulated' }));
      onLoad({ filter: /./, namespace: 'simulated' }, ({ path }) => {
        const names = path === 'lmdb' ? ['open', 'ABORT'] : Object.keys(require(path));
        const lines = names.map(
          (name) => `export const ${name} = /* @__PURE__ */ simulated.take('${path}', '${name}');`,
        );
        return {
          contents: `${lines.join('\n')}\nexport default /* @__PURE__ */ simulated.take('${path}', 'default');`,
        };
      });
      onLoad({ filter: /\.js$/ }, ({ path }) => {
        const source = readFileSync(path, 'utf8');
        const contents = withProbes(path.slice(dist.length + 1), source);
        if (!edit || path !== join(dist, edit.file)) return { contents };
        const parts = contents.split(edit.find);
        isEdited = parts.length === 2;
        return { contents: parts.join(edit.put) };
      });
    },
  };
  const { outputFiles } = await build({
    stdin: { contents: ENTRY, resolveDir: dist },
    ...{ bundle: true, write: false, format: 'esm', platform: 'node', logLevel: 'error', plugins: [plugin] },
    define: {
      ...Object.fromEntries(GLOBALS.map((name) => [name, `simulated.globals.${name}`])),
      'Date.now': 'simulated.now',
      'Math.random': 'simulated.random',
      'import.meta.url': '"file:///spillway/a/b.js"',
    },
  });
  if (edit && !isEdited) throw new Error(`${edit.file} does not hold this exactly once: ${edit.find}`);
  const source = restartable(outputFiles[0].text);
  const spares: Record<string, Copy[]> = {};
  let copyCount = 0;
  return (role, host) => {
    spares[role] ??= [];
    // With a name of its own, V8 keeps apart what it learns about each copy.
    const copy: Copy = spares[role].pop() ?? compileFunction(source, [], { filename: `product-${++copyCount}` })();
    return { ...copy(host), release: () => spares[role].push(copy) };
  };
}

/**
 * Makes the bundle return a function that evaluates its modules afresh, over another host. Only classes and symbols
 * stay, which hold no state: new ones for each process would keep V8 from optimizing anything.
 */
function restartable(bundle: string): string {
  const kept = new Set<string>();
  const keep = (whole: string, name: string, rest: string): string => {
    if (/^ {6}static (\{|#?\w+( =|;))/m.test(rest)) return whole;
    kept.add(name);
    return `    ${name} ??= ${rest}`;
  };
  const body = bundle
    .replace(/^var __esm = [\s\S]*?^\};$/m, '')
    .replaceAll(/^ {4}(\w+) = (class\b[\s\S]*?^ {4}\};|(?:\/\* @__PURE__ \*\/ )?Symbol\()/gm, keep);
  const variables = [...body.matchAll(/^var ([\w$, ]+);$/gm)].flatMap(([, names]) => names.split(', '));
  return `'use strict';
    let simulated, $evaluated;
    const $programs = {};
    const __esm = (module) => () => {
      if (!$evaluated.has(module)) $evaluated.set(module, undefined).set(module, Object.values(module)[0]());
      return $evaluated.get(module);
    };
    ${body}
    return ($host) => {
      ${variables.filter((name) => !kept.has(name)).join(' = ')} = undefined;
      [simulated, $evaluated] = [$host, new Map()];
      return $programs;
    };`;
}
