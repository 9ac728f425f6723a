import { printable } from '../../base/text.js';
import { type Command, CommandError, Exit } from '../command.js';
import { report } from '../output.js';
import { withQueue } from '../store.js';
import { table } from '../table.js';

export const schedules: Command = {
  operands: 'PATH QUEUE',
  about: 'List schedules with their next time, or remove one',
  flags: { 'remove NAME': 'Remove this schedule. What it has pushed stays' },
  run: (args) =>
    withQueue(args, async (queue) => {
      const removed = args.text('remove');
      if (removed !== undefined) {
        const quoted = JSON.stringify(removed);
        if (!(await queue.unschedule(removed)))
          throw new CommandError('ERR_NO_SCHEDULE', `There is no schedule ${quoted}.`);
        await report(args, { removed }, [`Removed the schedule ${quoted} from ${queue.name}.`]);
        return Exit.ok;
      }
      const all = (await queue.schedules()).map(({ bytes: _, ...schedule }) => schedule);
      const rows = all.map(({ name, cron, timezone, everyMs, nextAt }) => {
        const when = cron === undefined ? `every ${everyMs} ms` : `${cron} (${timezone})`;
        return [printable(name), printable(when), new Date(nextAt).toISOString()];
      });
      const lines = rows.length > 0 ? table([['NAME', 'WHEN', 'NEXT'], ...rows]) : [`${queue.name} has no schedules.`];
      await report(args, { schedules: all }, lines);
      return Exit.ok;
    }),
};
