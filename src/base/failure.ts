import { codeOf, isError, messageOf } from './errors.js';

/** Why a job failed or a message was refused. */
export interface Failure {
  name: string;
  message: string;
  stack?: string;
  code?: string;
}

/** Cut so that, however it is escaped, the whole fits a record's 64 KiB for it. */
export function toFailure(thrown: unknown): Failure {
  const failure: Failure = { name: 'Error', message: messageOf(thrown).slice(0, 2000) };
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
