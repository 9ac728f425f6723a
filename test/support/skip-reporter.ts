import { MAY_SKIP } from './requirements.js';

/** Begins the note of a test that no machine could run, which CI therefore allows. */
export const INAPPLICABLE = 'does not apply: ';

/** Ends a run with what was skipped and why, and fails it where nothing may be. */
export function skipReporter(unrunnable) {
  const filters = process.argv.slice(2).filter((word) => word.startsWith('test/'));
  return {
    onTestRunEnd(modules) {
      const wanted = unrunnable.filter(({ file }) => !filters.length || filters.some((part) => file.includes(part)));
      const lines = wanted.map(({ file, lacks }) => `${file}: needs ${lacks.join(', ')}`);
      const inapplicable = [];
      for (const module of modules) {
        for (const test of module.children.allTests('skipped')) {
          const { note } = test.result();
          const line = `${module.relativeModuleId} > ${test.fullName}: ${note ?? 'no reason'}`;
          if (note?.startsWith(INAPPLICABLE)) inapplicable.push(line);
          // Without a note, it is one that a filter has left out.
          else if (note || !MAY_SKIP) lines.push(line);
        }
      }
      if (inapplicable.length > 0) console.log(`Skipped everywhere:\n  ${inapplicable.join('\n  ')}\n`);
      if (lines.length === 0) return;
      console.log(`${MAY_SKIP ? 'Skipped here' : 'Skipped, which CI does not allow'}:\n  ${lines.join('\n  ')}\n`);
      if (!MAY_SKIP) process.exitCode = 1;
    },
  };
}
