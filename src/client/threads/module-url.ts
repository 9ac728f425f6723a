import { isAbsolute } from 'node:path';
import { pathToFileURL } from 'node:url';
import { checkValue, integer, type Rule, rule } from '../../base/options.js';

/** A module whose default export is a handler: a URL, a `file:` URL as text, or an absolute path. */
export type HandlerModule = URL | string;

/** Each takes about 10 MB before it has loaded anything. */
const THREADS_MAX = 128;

const THREAD_COUNT: Rule = {
  ...integer(1, THREADS_MAX),
  expected: `at most ${THREADS_MAX} for a module, where each running job has a thread`,
};

/** A relative path is refused, since it would depend on the working folder. */
const HANDLER: Rule = rule(
  "a function, or a module such as new URL('./handler.js', import.meta.url) or an absolute path",
  (value) => value instanceof URL || (typeof value === 'string' && (isAbsolute(value) || isFileUrl(value))),
);

/** Checks what `consume` was given for a module, and returns the module's URL. */
export function moduleUrlOf(module: HandlerModule, concurrency: number): string {
  checkValue('consume', 'handler', module, HANDLER);
  checkValue('consume', 'concurrency', concurrency, THREAD_COUNT);
  return String(typeof module === 'string' && isAbsolute(module) ? pathToFileURL(module) : module);
}

function isFileUrl(text: string): boolean {
  return text.startsWith('file:') && URL.canParse(text);
}
