import { type Command, Exit } from '../command.js';
import { report } from '../output.js';
import { withStore } from '../store.js';
import { COLUMNS, type Column, handoffOf, troublesOf, usageOf } from '../summary.js';
import { table } from '../table.js';
import { count } from '../text.js';

export const stats: Command = {
  operands: 'PATH',
  about: 'Show how full the store is, and each queue',
  flags: { all: 'Also list every idle queue of a store that has over a thousand' },
  run: (args) =>
    withStore(args, async (store) => {
      const stats = await store.stats({ includeIdle: args.has('all') });
      const columns: Column[] = Object.values(COLUMNS);
      const rows = Object.entries(stats.queues).map(([name, queue]) => [
        name,
        ...columns.map(({ cell }) => cell(queue)),
      ]);
      const titles = ['QUEUE', ...columns.map(({ title }) => title)];
      const { reason } = store.health();
      const troubles = [...(reason ? [`Pushes are refused. ${reason}`] : []), ...troublesOf(stats)];
      await report(args, stats, [
        `${store.path}: ${usageOf(stats)}`,
        ...handoffOf(stats),
        '',
        ...(rows.length === 0
          ? ['No queues yet.']
          : table([titles, ...rows], [false, ...columns.map(({ isText }) => !isText)])),
        ...(stats.queueCount > rows.length
          ? [
              '',
              `Only ${count(rows.length)} of ${count(stats.queueCount)} queues are listed; the rest are idle. See --all.`,
            ]
          : []),
        ...(troubles.length > 0 ? ['', ...troubles] : []),
      ]);
      return Exit.ok;
    }),
};
