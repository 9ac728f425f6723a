/** Vitest starts the largest files first unless it remembers an earlier run, and many long ones here are small. */
import { BaseSequencer, type TestSpecification } from 'vitest/node';

/** Those that take over half a minute. One that started late would keep the run going with the other workers idle. */
const LONG = [
  'model/simulator',
  'process/engine-faults',
  'disk/drains',
  'mongodb/mongodb',
  'upgrade/interrupted',
  'package/install',
  'bounds/mixes',
  'bull-board/browser',
  'recipes/manual',
  'conformance/',
  'handoff/',
  'process/soak',
  'demo/',
  'examples/',
  'disk/large-backlog',
];

export class LongFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const place = ({ moduleId }: TestSpecification): number => {
      const index = LONG.findIndex((name) => moduleId.includes(`/test/${name}`));
      return index < 0 ? LONG.length : index;
    };
    return (await super.sort(files)).sort((left, right) => place(left) - place(right));
  }
}
