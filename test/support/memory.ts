const FIGURES = new URL('../../build/bench/harness/figures.js', import.meta.url);

/** A line for a script on Linux. The measure counts the engine's process too, so take it while the store is open. */
export const IMPORT_MEMORY = `import { anonymousBytes } from ${JSON.stringify(FIGURES.href)};`;
