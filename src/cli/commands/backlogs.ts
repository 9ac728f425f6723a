import { wallMs } from '../../base/clock.js';
import { createdAtOf } from '../../handoff/shelf.js';
import { type Command, Exit } from '../command.js';
import { report } from '../output.js';
import { existingPlace, stateOf, survey, totalsIn } from '../place.js';
import { backlogsOf } from '../summary.js';
import { table } from '../table.js';
import { count, duration, size } from '../text.js';

const TITLES = ['BACKLOG', 'STATE', 'AGE', 'MESSAGES', 'SIZE'];

export const backlogs: Command = {
  operands: 'PLACE',
  about: 'List the backlogs that wait in a handoff place\nPLACE is a folder or s3://bucket/prefix.',
  flags: {},
  async run(args) {
    const place = existingPlace(args.operands[0]);
    const found = await survey(place);
    const backlogs = [...found.parcels.values()].map(({ id, manifest }) => ({
      id,
      state: stateOf(manifest),
      createdAt: createdAtOf(id),
      messages: manifest.parts && manifest.messageCount,
      bytes: manifest.parts && manifest.sizeBytes,
    }));
    const unreadable = [...found.flaws].map(([name, reason]) => ({ name, reason }));
    const rows = backlogs.map(({ id, state, createdAt, messages, bytes }) => [
      id,
      state,
      duration(wallMs() - createdAt),
      messages === null ? '-' : count(messages),
      bytes === null ? '-' : size(bytes),
    ]);
    await report(args, { place: place.description, backlogs, unreadable }, [
      `${place.description}: ${backlogsOf(totalsIn(found))}`,
      ...(rows.length > 0 ? ['', ...table([TITLES, ...rows], [false, false, true, true, true])] : []),
      ...(unreadable.length > 0 ? ['', ...table([['UNREADABLE', 'REASON'], ...found.flaws])] : []),
    ]);
    return Exit.ok;
  },
};
