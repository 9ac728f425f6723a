/// <reference lib="es2022.error" preserve="true" />

export type ErrorCode =
  | 'ERR_BLOCKED'
  | 'ERR_CLOSED'
  | 'ERR_DAMAGED'
  | 'ERR_DECODE'
  | 'ERR_DISK_FULL'
  | 'ERR_ENCODE'
  | 'ERR_ENGINE'
  | 'ERR_HANDLER_MODULE'
  | 'ERR_HANDOFF'
  | 'ERR_IN_USE'
  | 'ERR_INSTALL'
  | 'ERR_INTERNAL'
  | 'ERR_INVALID_OPTION'
  | 'ERR_INVALID_PATH'
  | 'ERR_INVALID_QUEUE_NAME'
  | 'ERR_JOB_CANCELLED'
  | 'ERR_JOB_GONE'
  | 'ERR_JOB_TIMEOUT'
  | 'ERR_LISTENER'
  | 'ERR_MESSAGE_TOO_LARGE'
  | 'ERR_NEWER_FORMAT'
  | 'ERR_NO_STORE'
  | 'ERR_OWNER_UNRESPONSIVE'
  | 'ERR_QUEUE_MODE'
  | 'ERR_REJECTED'
  | 'ERR_RING_FULL'
  | 'ERR_SCHEMA'
  | 'ERR_STORAGE'
  | 'ERR_STORE_FULL'
  | 'ERR_THREAD_ENDED'
  | 'ERR_TOO_MANY_LANES'
  | 'ERR_UNFLUSHED_LOST'
  | 'ERR_UNREACHABLE'
  | 'ERR_UNRECOVERABLE'
  | 'ERR_UNSUPPORTED_PLATFORM';

/** Branch on `code`; the wording may change. */
export class SpillwayError extends Error {
  override name = 'SpillwayError';
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export function installError(name: string, cause: unknown): SpillwayError {
  const [reason] = messageOf(cause).split('\n');
  const remedy = /\bGLIBC(XX)?_\d/.test(reason)
    ? 'Its binary needs glibc 2.34: use Debian 12, Ubuntu 22.04, RHEL 9 or later.'
    : 'Install without --omit=optional, on the platform that runs the app. ' +
      "If the app is bundled, mark 'spillway' as external and ship node_modules.";
  return new SpillwayError('ERR_INSTALL', `Spillway could not load ${name}: ${reason}. ${remedy}`, { cause });
}

/** An error as it crosses a thread or a socket, which would drop `code` from a real one. Only a bug has a `stack`. */
export type PlainError = Readonly<{ code: ErrorCode; message: string; stack?: string }>;

export function toPlainError(error: unknown, fallbackCode: ErrorCode): PlainError {
  return { code: error instanceof SpillwayError ? error.code : fallbackCode, message: messageOf(error) };
}

export function fromPlainError({ code, message, stack }: PlainError): SpillwayError {
  return Object.assign(new SpillwayError(code, message), stack === undefined ? {} : { stack });
}

/** Also an error of another realm, as Node's own are under Jest, and the plain objects that some clients reject with. */
export function isError(value: unknown): value is Error {
  return typeof (value as Partial<Error> | null | undefined)?.message === 'string';
}

/** User code may throw anything, including a value that cannot be turned into a string. */
export function messageOf(thrown: unknown): string {
  try {
    return String(isError(thrown) ? thrown.message || codeOf(thrown) || thrown.name || 'Error' : thrown);
  } catch {
    return 'an unprintable value was thrown';
  }
}

/** An error's code or name, for where its text may quote a secret. Each counts only if it has the usual form. */
export function kindOf(thrown: unknown): string {
  try {
    const code = codeOf(thrown);
    if (typeof code === 'string' && /^E[A-Z_]{2,60}$/.test(code)) return code;
    if (!isError(thrown)) return 'a value';
    return /^([A-Z][A-Za-z]{0,60})?(Error|Exception)$/.test(thrown.name) ? thrown.name : 'Error';
  } catch {
    return 'a value';
  }
}

export function codeOf(thrown: unknown): unknown {
  return (thrown as { code?: unknown } | null | undefined)?.code;
}

/** For work whose failure means only that there is no result. */
export function ignoringErrors<Result>(work: () => Result): Result | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}
