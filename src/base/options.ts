import { SpillwayError } from './errors.js';

/** What one option may hold. `expected` completes the sentence "… must be". */
export type Rule = Readonly<{ expected: string; accepts(value: unknown): boolean; required?: boolean }>;

/** The longest delay that Node's timers take. */
export const TIMER_MAX_MS = 2 ** 31 - 1;
const SECRET_NAME = /pass(word|wd|phrase)?$|secret|token|api[_-]?key|authorization/i;

export function rule(expected: string, accepts: (value: unknown) => boolean): Rule {
  return { expected, accepts };
}

export function required(base: Rule): Rule {
  return { ...base, required: true };
}

export function integer(min: number, max: number = Number.MAX_SAFE_INTEGER): Rule {
  const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
  return rule(`an integer ${range}`, (value) => Number.isInteger(value) && within(value, min, max));
}

export function number(min: number, max: number): Rule {
  return rule(`a number from ${min} to ${max}`, (value) => within(value, min, max));
}

export function oneOf(...choices: readonly string[]): Rule {
  return rule(choices.map((choice) => `'${choice}'`).join(' or '), (value) => choices.includes(value as string));
}

export function matching(expected: string, pattern: RegExp): Rule {
  return rule(expected, (value) => typeof value === 'string' && pattern.test(value));
}

export function either(...rules: readonly Rule[]): Rule {
  return rule(rules.map((each) => each.expected).join(' or '), (value) => rules.some((each) => each.accepts(value)));
}

export const boolean: Rule = rule('true or false', (value) => typeof value === 'boolean');
export const text: Rule = rule('a non-empty string', (value) => typeof value === 'string' && value !== '');
export const callable: Rule = rule('a function', (value) => typeof value === 'function');
export const object: Rule = rule('an object', (value) => typeof value === 'object' && !!value && !Array.isArray(value));
export const rate: Rule = rule('a number above 0', (value) => typeof value === 'number' && value > 0);
export const idList: Rule = rule(
  'an array of ids',
  (value) => Array.isArray(value) && value.every((id) => typeof id === 'string'),
);
export const abortSignal: Rule = rule('an AbortSignal', (value) => value instanceof AbortSignal);

export function invalidOption(message: string): SpillwayError {
  return new SpillwayError('ERR_INVALID_OPTION', message);
}

/** Refuses unknown, missing and impossible options by name. An option set to `undefined` counts as absent. */
export function checkOptions(call: string, options: unknown, rules: Readonly<Record<string, Rule>>): void {
  checkGivenOptions(call, options, rules);
  for (const name in rules) {
    if (rules[name].required && (options as Record<string, unknown>)[name] === undefined) {
      throw invalidOption(`${call}: ${name} is required. It must be ${rules[name].expected}.`);
    }
  }
}

/** The same where none is required, at a cost that does not grow with the rules. */
export function checkGivenOptions(call: string, options: unknown, rules: Readonly<Record<string, Rule>>): void {
  checkValue(call, 'options', options, object);
  const given = options as Record<string, unknown>;
  for (const name in given) {
    if (!Object.hasOwn(rules, name)) {
      const known = Object.keys(rules).join(', ');
      throw invalidOption(`${call}: unknown option ${JSON.stringify(name)}. The options are ${known}.`);
    }
    if (given[name] !== undefined) checkValue(call, name, given[name], rules[name]);
  }
}

export function checkValue(call: string, name: string, value: unknown, { accepts, expected }: Rule): void {
  if (accepts(value)) return;
  const given = value && isSecretName(name) ? describeType(value) : describe(value);
  throw invalidOption(`${call}: ${name} must be ${expected}, not ${given}.`);
}

export function isSecretName(name: string): boolean {
  return SECRET_NAME.test(name);
}

function within(value: unknown, min: number, max: number): boolean {
  return typeof value === 'number' && value >= min && value <= max;
}

/** Only plain words are quoted back: a misplaced URL or object may hold a password. */
function describe(value: unknown): string {
  if (typeof value === 'string') return /^[\w .-]{0,24}$/.test(value) ? `'${value}'` : 'the given string';
  if (value === null || value === undefined || typeof value === 'number' || typeof value === 'boolean') {
    return String(value);
  }
  return describeType(value);
}

function describeType(value: unknown): string {
  return `the given ${Array.isArray(value) ? 'array' : typeof value}`;
}

export interface CloseOptions {
  /** How long work in progress may take to finish. Default: 20,000 for running jobs, 1,000 for a forwarder. */
  timeoutMs?: number;
}

export function closeTimeoutMs(options: CloseOptions, moreRules: Readonly<Record<string, Rule>> = {}): number {
  const timeoutMs = rule('a number of at least 0', (value) => within(value, 0, Infinity));
  checkOptions('close', options, { timeoutMs, ...moreRules });
  return Math.min(options.timeoutMs ?? 1000, TIMER_MAX_MS);
}
