import { setTimeout as sleep } from 'node:timers/promises';
import type { Agent } from '../../client/handoff/agent.js';
import { Store } from '../../client/store.js';
import { type Command, CommandError, Exit } from '../command.js';
import { Intake, MAX_BYTES_FLAG } from '../intake.js';
import { report, stopSignal } from '../output.js';
import { existingPlace, leftIn } from '../place.js';
import { withStore } from '../store.js';
import { counted } from '../text.js';

const POLL_MS = 50;

export const take: Command = {
  operands: 'PATH PLACE',
  about: `Move the backlogs of a handoff place into a store
The store then has the only copy, for dead, export and the other commands. Exits with 3 if any stay in the place.`,
  flags: {
    create: 'Make the store if there is none',
    ...MAX_BYTES_FLAG,
    'give-up-ms N': 'Stop once the place has failed for this long (default 15000)',
  },
  run(args) {
    const giveUpMs = args.integer('give-up-ms', 0) ?? 15_000;
    const maxBytes = args.integer('max-bytes', 1024);
    const handoff = existingPlace(args.operands[1]);
    const stop = stopSignal();
    const work = async (store: Store): Promise<Exit> => {
      (Store.agentOf(store) as Agent).handsOver = false;
      const intake = new Intake(store, giveUpMs);
      for (; !stop.aborted && !intake.isDone; await sleep(POLL_MS)) if (intake.isResting) intake.start();
      const stats = await store.stats();
      const { remaining, handoffError } = await store.close();
      if (handoffError) throw new CommandError('ERR_HANDOFF', `Keep ${store.path}, and run this again.`);
      const held = remaining + stats.messages.dead;
      const left = await leftIn(handoff, intake.isFull ? stats : undefined);
      const lines = [`${store.path} now has ${counted(held, 'message')}.`, ...left.lines];
      await report(args, { held, handoff: left.stats }, lines);
      return left.isEmpty ? Exit.ok : Exit.unfinished;
    };
    return withStore(args, work, { handoff, maxBytes });
  },
};
