import { Store } from '../../client/store.js';
import { type Command, Exit } from '../command.js';
import { print, write } from '../output.js';
import { withStore } from '../store.js';

export const metrics: Command = {
  operands: 'PATH',
  about: 'Print the figures for Prometheus',
  flags: {},
  run: (args) =>
    withStore(args, async (store) => {
      // `metrics` would not wait long for an engine that this command has only just started.
      await Store.handleOf(store).session.client.settled();
      const text = await store.metrics();
      // An escape would change a label for Prometheus, so only a terminal gets them.
      if (args.has('json')) await print(JSON.stringify({ metrics: text }));
      else await (process.stdout.isTTY ? print(text.trimEnd()) : write(text));
      return Exit.ok;
    }),
};
