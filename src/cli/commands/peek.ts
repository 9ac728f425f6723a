import { type Command, Exit } from '../command.js';
import { LIST_FLAGS, limitOf, list } from '../listing.js';
import { STATES, withQueue } from '../store.js';
import { depthOf } from '../summary.js';

export const peek: Command = {
  operands: 'PATH QUEUE',
  about:
    'Show the next messages, and leave them\nLong bodies are cut. With --json each is whole, on a line like those of export.',
  flags: { ...LIST_FLAGS, 'state STATE': 'waiting, active, delayed or dead (default: waiting, then delayed)' },
  run(args) {
    const options = { limit: limitOf(args), state: args.choice('state', [...STATES, 'active']) };
    return withQueue(args, async (queue, stats) => {
      const totals = { ...stats, waiting: depthOf(stats) };
      await list(args, queue, options, options.state ? totals[options.state] : totals.waiting + totals.delayed);
      return Exit.ok;
    });
  },
};
