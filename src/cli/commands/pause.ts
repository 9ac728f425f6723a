import { type Command, Exit } from '../command.js';
import { report } from '../output.js';
import { withQueue } from '../store.js';

function setPaused(paused: boolean, about: string): Command {
  return {
    operands: 'PATH QUEUE',
    about,
    flags: {},
    run: (args) =>
      withQueue(args, async (queue) => {
        await (paused ? queue.pause() : queue.resume());
        await report(args, { paused }, [`${paused ? 'Paused' : 'Resumed'} ${queue.name}.`]);
        return Exit.ok;
      }),
  };
}

export const pause = setPaused(true, 'Stop handing out messages; pushes go on');
export const resume = setPaused(false, 'Undo a pause');
