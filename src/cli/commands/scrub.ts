import { type Command, Exit } from '../command.js';
import { report } from '../output.js';
import { withStore } from '../store.js';

export const scrub: Command = {
  operands: 'PATH',
  about:
    'Erase what is left of delivered and deleted messages\nIt needs room on the disk for a copy of those that are stored.',
  flags: {},
  run: (args) =>
    withStore(args, async (store) => {
      await store.scrub();
      await report(args, { scrubbed: true }, [`${store.path} holds nothing of the messages that have left it.`]);
      return Exit.ok;
    }),
};
