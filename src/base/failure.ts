import { inspect } from 'node:util';
import { codeOf, isError, messageOf } from './errors.js';

/** Why a job failed or a message was refused. */
export interface Failure {
  name: string;
  message: string;
  stack?: string;
  code?: string;
}

const CAUSE_DEPTH_MAX = 5;
const PARTS_MAX = 5;

/** Cut so that, however it is escaped, the whole fits a record's 64 KiB for it. */
export function toFailure(thrown: unknown): Failure {
  const failure: Failure = { name: 'Error', message: reasonOf(thrown).slice(0, 2000) };
  try {
    const { name, stack } = isError(thrown) ? thrown : ({} as Partial<Error>);
    const code = codeOf(thrown);
    if (typeof name === 'string') failure.name = name.slice(0, 200);
    if (typeof stack === 'string') failure.stack = stack.slice(0, 8000);
    if (typeof code === 'string') failure.code = code.slice(0, 200);
  } catch {
    // A getter of the user's threw; the message has to do.
  }
  return failure;
}

/** The message, followed by those of its causes and of the errors that it gathers. Other objects show their fields. */
export function reasonOf(thrown: unknown, seen: Set<unknown> = new Set(), depth = 0): string {
  try {
    if (typeof thrown !== 'object' || thrown === null) return messageOf(thrown);
    if (!isError(thrown)) return inspect(thrown, { depth: 2, breakLength: Infinity, maxStringLength: 500 });
    const own = messageOf(thrown);
    if (depth === CAUSE_DEPTH_MAX) return own;
    seen.add(thrown);
    const { errors, cause } = thrown as Partial<AggregateError>;
    const inner = [...(Array.isArray(errors) ? errors.slice(0, PARTS_MAX) : []), cause];
    const reasons = inner.flatMap((each) => (each == null || seen.has(each) ? [] : reasonOf(each, seen, depth + 1)));
    // A wrapper often quotes its cause already.
    const added = [...new Set(reasons)].filter((reason) => !own.includes(reason));
    return added.length === 0 ? own : `${own}: ${added.join('; ')}`;
  } catch {
    return messageOf(thrown);
  }
}

/** For a caller that waited for the job. */
export function fromFailure({ name, message, stack = `${name}: ${message}`, code }: Failure): Error {
  return Object.assign(new Error(message), { name, stack }, code === undefined ? {} : { code });
}
