import { type Command, Exit } from '../command.js';
import { LIST_FLAGS, limitOf } from '../listing.js';
import { report } from '../output.js';
import { withQueue } from '../store.js';
import { table } from '../table.js';
import { clip, duration } from '../text.js';

const ERROR_COLUMNS = 120;

export const history: Command = {
  operands: 'PATH QUEUE',
  about: 'Show the latest outcomes of jobs, newest first\nA queue keeps its last 100.',
  flags: LIST_FLAGS,
  run(args) {
    const limit = limitOf(args);
    return withQueue(args, async (queue) => {
      const outcomes = (await queue.history()).slice(0, limit);
      const rows = outcomes.map(({ id, outcome, attempt, finishedAt, error = '' }) => {
        return [id, outcome, String(attempt), duration(Date.now() - finishedAt), clip(error, ERROR_COLUMNS)];
      });
      const lines = table([['ID', 'OUTCOME', 'ATTEMPT', 'AGO', 'ERROR'], ...rows]);
      await report(args, { outcomes }, rows.length > 0 ? lines : [`No job of ${queue.name} has ended yet.`]);
      return Exit.ok;
    });
  },
};
