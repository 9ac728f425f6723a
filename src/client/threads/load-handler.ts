import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { codeOf } from '../../base/errors.js';

export type Handler = (job: object) => unknown;

export async function loadHandler(moduleUrl: string): Promise<Handler> {
  const { default: exported } = await import(moduleUrl).catch((error) => requireTypeScript(moduleUrl, error));
  // TypeScript and Babel compile `export default` to `exports.default`.
  const handler = typeof exported === 'function' ? exported : exported?.default;
  if (typeof handler !== 'function') throw new TypeError('Its default export must be a function');
  return handler;
}

/** In a worker thread on Node 20, tsx hooks into `require` but not into `import`. */
function requireTypeScript(moduleUrl: string, importError: unknown): { default: unknown } {
  const require = createRequire(import.meta.url);
  const isUnresolved = ['ERR_UNKNOWN_FILE_EXTENSION', 'ERR_MODULE_NOT_FOUND'].includes(codeOf(importError) as string);
  if (!isUnresolved || !('.ts' in require.extensions)) throw importError;
  return { default: require(fileURLToPath(moduleUrl)) };
}
