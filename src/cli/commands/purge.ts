import { createInterface } from 'node:readline';
import { printable } from '../../base/text.js';
import { type Command, CommandError, Exit, usageError } from '../command.js';
import { report } from '../output.js';
import { STATES, withQueue } from '../store.js';
import { counted } from '../text.js';

export const purge: Command = {
  operands: 'PATH QUEUE',
  about: 'Delete all messages in one state; asks first',
  flags: { 'state STATE': 'waiting, delayed or dead (required)', yes: 'Do not ask' },
  async run(args) {
    const state = args.choice('state', STATES);
    if (!state) throw usageError(`Say what to delete: --state ${STATES.join(', ')}.`);
    const describe = (count: number): string => `${counted(count, `${state} message`)} from ${args.operands[1]}`;
    if (!args.has('yes')) {
      // The store is closed again before the question, which may stay unanswered or be suspended.
      const count = await withQueue(args, async (_, stats) => stats[state]);
      await confirm(`delete ${describe(count)}`);
    }
    const purged = await withQueue(args, (queue) => queue.purge({ state }));
    await report(args, { purged }, [`Deleted ${describe(purged)}.`]);
    return Exit.ok;
  },
};

export const remove: Command = {
  operands: 'PATH QUEUE',
  about:
    'Delete a queue with all that it holds; asks first\nIt is refused while the queue has a consumer or a forwarder.',
  flags: { yes: 'Do not ask' },
  async run(args) {
    const [, name] = args.operands;
    if (!args.has('yes')) {
      const { waiting, delayed, active, dead, schedules } = await withQueue(args, async (_, stats) => stats);
      await confirm(
        `delete ${name} with ${counted(waiting + delayed + active + dead, 'message')} and ${counted(schedules, 'schedule')}`,
      );
    }
    await withQueue(args, (queue) => queue.remove());
    await report(args, { removed: name }, [`Deleted the queue ${name}.`]);
    return Exit.ok;
  },
};

async function confirm(action: string): Promise<void> {
  if (!process.stdin.isTTY) throw usageError(`This would ${action}, and there is no terminal to ask. Add --yes.`);
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await new Promise<string>((resolve) => {
    terminal.on('close', () => resolve(''));
    terminal.question(printable(`This will ${action} for good. Go on? [y/N] `), resolve);
  });
  terminal.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new CommandError('ERR_DECLINED', 'Nothing was deleted.');
}
