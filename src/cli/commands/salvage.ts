import { salvage as salvageFolder } from '../../recovery/index.js';
import { type Command, Exit } from '../command.js';
import { report } from '../output.js';
import { refuseRootAsGuest } from '../store.js';
import { counted } from '../text.js';

export const salvage: Command = {
  operands: 'PATH',
  about:
    'Rebuild a damaged store from what can be read\nNothing else may have it open. Exits with 3 if messages were lost.',
  flags: {},
  async run(args) {
    const [path] = args.operands;
    refuseRootAsGuest(path);
    const result = await salvageFolder(path);
    const { ok, rebuilt, problems, messageCount, lostCount } = result;
    const action = rebuilt ? 'The store was rebuilt' : 'The store needed no rebuilding';
    const loss = lostCount > 0 ? `Lost: at least ${counted(lostCount, 'message')}.` : 'Messages may have been lost.';
    await report(args, result, [
      ...problems,
      `${action}, and holds ${counted(messageCount, 'message')}.`,
      ...(ok ? [] : [loss]),
    ]);
    return ok ? Exit.ok : Exit.unfinished;
  },
};
