/** What a command is, and how its arguments are read and explained. */
import { parseArgs } from 'node:util';
import { messageOf } from '../base/errors.js';
import { table } from './table.js';

/** `unfinished` means that the command worked, and found messages left or damage. */
export const Exit = { ok: 0, failed: 1, usage: 2, unfinished: 3 } as const;
export type Exit = (typeof Exit)[keyof typeof Exit];

/** By name, then the name of the value if it takes one, as in `'limit N'`; with `...` it may repeat. Each has its line of help. */
export type Flags = Readonly<Record<string, string>>;

export interface Command {
  /** As in `'PATH QUEUE [ID...]'`. */
  readonly operands: string;
  readonly about: string;
  readonly flags: Flags;
  run(args: Arguments): Promise<Exit>;
}

export class CommandError extends Error {
  readonly code: `ERR_${string}`;

  constructor(code: `ERR_${string}`, message: string) {
    super(message);
    this.code = code;
  }
}

export function usageError(message: string): CommandError {
  return new CommandError('ERR_USAGE', message);
}

const COMMON_FLAGS: Flags = { json: 'Print JSON', help: 'Print this' };

export function helpOf(name: string, { operands, about, flags }: Command): string {
  const rows = Object.entries({ ...flags, ...COMMON_FLAGS }).map(([flag, help]) => [`  --${flag}`, help]);
  return [`Usage: spillway ${name} ${operands} [options]`, '', about, '', ...table(rows)].join('\n');
}

export class Arguments {
  readonly operands: readonly string[];
  readonly #values: Readonly<Record<string, string | boolean | (string | boolean)[] | undefined>>;

  constructor(command: Command, args: string[]) {
    const options: Record<string, { type: 'string' | 'boolean'; short?: string; multiple?: boolean }> = {};
    for (const flag in { ...command.flags, ...COMMON_FLAGS }) {
      const [name, value] = flag.split(' ');
      options[name] = { type: value ? 'string' : 'boolean', multiple: flag.endsWith('...') };
    }
    options.help.short = 'h';
    try {
      ({ values: this.#values, positionals: this.operands } = parseArgs({ args, options, allowPositionals: true }));
    } catch (error) {
      throw usageError(messageOf(error).replaceAll('\n', ' '));
    }
    if (!this.has('help')) checkOperands(command.operands, this.operands);
  }

  has(name: string): boolean {
    return this.#values[name] !== undefined;
  }

  text(name: string): string | undefined {
    return this.#values[name] as string | undefined;
  }

  texts(name: string): readonly string[] {
    return (this.#values[name] ?? []) as string[];
  }

  integer(name: string, min: number, max: number = Number.MAX_SAFE_INTEGER): number | undefined {
    const text = this.text(name);
    if (text === undefined) return undefined;
    if (/^-?\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
    throw usageError(`--${name} must be a whole number ${range}, not '${text}'.`);
  }

  choice<const Choice extends string>(name: string, choices: readonly Choice[]): Choice | undefined {
    const text = this.text(name);
    if (text === undefined || choices.includes(text as Choice)) return text as Choice | undefined;
    throw usageError(`--${name} must be one of ${choices.join(', ')}, not '${text}'.`);
  }

  /** Refuses flags that would otherwise be ignored. `reason` completes "--name …". */
  forbid(names: readonly string[], reason: string): void {
    const name = names.find((each) => this.has(each));
    if (name) throw usageError(`--${name} ${reason}.`);
  }
}

function checkOperands(pattern: string, given: readonly string[]): void {
  const names = pattern.split(' ');
  const missing = names.find((name, index) => !name.startsWith('[') && !given[index]);
  if (missing) throw usageError(`${missing} is missing. The arguments are ${pattern}.`);
  // A stray one is not quoted back: it may be a URL with a password.
  if (given.length > names.length && !pattern.endsWith('...]')) {
    throw usageError(`There are too many arguments. The arguments are ${pattern}.`);
  }
}
