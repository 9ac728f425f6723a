import { MAY_SKIP } from './requirements.js';

/** Ends a run with what was skipped and why, and fails it where nothing may be. */
export function skipReporter(unrunnable) {
  const filters = process.argv.slice(2).filter((word) => word.startsWith('test/'));
  return {
    onTestRunEnd(modules) {
      const wanted = unrunnable.filter(({ file }) => !filters.length || filters.some((part) => file.includes(part)));
      const lines = wanted.map(({ file, lacks }) => `${file}: needs ${lacks.join(', ')}`);
      for (const module of modules) {
        for (const test of module.children.allTests('skipped')) {
          const { note } = test.result();
          // Without a note, it is one that a filter has left out.
          if (note || !MAY_SKIP) lines.push(`${module.relativeModuleId} > ${test.fullName}: ${note ?? 'no reason'}`);
        }
      }
      if (lines.length === 0) return;
      console.log(`${MAY_SKIP ? 'Skipped here' : 'Skipped, which CI does not allow'}:\n  ${lines.join('\n  ')}\n`);
      if (!MAY_SKIP) process.exitCode = 1;
    },
  };
}
