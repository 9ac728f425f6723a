import { verify as verifyFolder } from '../../recovery/index.js';
import { type Command, Exit } from '../command.js';
import { report } from '../output.js';
import { refuseRootAsGuest } from '../store.js';
import { counted } from '../text.js';

export const verify: Command = {
  operands: 'PATH',
  about: 'Check every stored message for damage\nExits with 3 if it finds any.',
  flags: {},
  async run(args) {
    const [path] = args.operands;
    refuseRootAsGuest(path);
    const result = await verifyFolder(path);
    const readable = counted(result.messageCount, 'message');
    await report(args, result, [
      ...result.problems,
      result.ok
        ? `No damage found in ${readable}.`
        : `Damage found; ${readable} could be read. Stop the application, copy the folder, and run spillway salvage.`,
    ]);
    return result.ok ? Exit.ok : Exit.unfinished;
  },
};
