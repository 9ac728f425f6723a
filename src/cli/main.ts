#!/usr/bin/env node
/** The `spillway` command. It is one more client of a store, so it works whether or not an application is running. */
import { createRequire } from 'node:module';
import { codeOf, messageOf } from '../base/errors.js';
import { Arguments, type Command, Exit, helpOf, usageError } from './command.js';
import { backlogs } from './commands/backlogs.js';
import { dead } from './commands/dead.js';
import { drain } from './commands/drain.js';
import { exportCommand } from './commands/export.js';
import { history } from './commands/history.js';
import { cancel, get } from './commands/job.js';
import { metrics } from './commands/metrics.js';
import { pause, resume } from './commands/pause.js';
import { peek } from './commands/peek.js';
import { purge, remove } from './commands/purge.js';
import { push } from './commands/push.js';
import { salvage } from './commands/salvage.js';
import { schedules } from './commands/schedules.js';
import { scrub } from './commands/scrub.js';
import { stats } from './commands/stats.js';
import { take } from './commands/take.js';
import { top } from './commands/top.js';
import { verify } from './commands/verify.js';
import { note, print } from './output.js';
import { table } from './table.js';

const COMMANDS = new Map<string, Command>(
  Object.entries({
    stats,
    top,
    metrics,
    peek,
    get,
    cancel,
    history,
    schedules,
    dead,
    purge,
    remove,
    pause,
    resume,
    export: exportCommand,
    push,
    drain,
    scrub,
    backlogs,
    take,
    verify,
    salvage,
  }),
);

function overview(): string {
  const rows = [...COMMANDS].map(([name, { operands, about }]) => [`  ${name} ${operands}`, about.split('\n')[0]]);
  return [
    'Usage: spillway COMMAND PATH [QUEUE] [options]',
    '',
    ...table(rows),
    '',
    "PATH is a store's folder, and PLACE a handoff place: a folder or s3://bucket/prefix.",
    'Every command takes --help and --json.',
    'Exit codes: 0 done, 1 failed, 2 wrong usage, 3 messages remain or damage was found.',
  ].join('\n');
}

async function run([name, ...rest]: (string | undefined)[]): Promise<Exit> {
  if (name === 'help' && rest.length > 0) return run([rest[0], '--help']);
  if (name === undefined || ['help', '--help', '-h'].includes(name)) {
    await print(overview());
    return name === undefined ? Exit.usage : Exit.ok;
  }
  if (name === '--version' || name === '-v') {
    await print(createRequire(import.meta.url)('../../package.json').version);
    return Exit.ok;
  }
  const command = COMMANDS.get(name);
  if (!command) throw usageError(`'${name}' is not a command. The commands are ${[...COMMANDS.keys()].join(', ')}.`);
  const args = new Arguments(command, rest as string[]);
  if (!args.has('help')) return command.run(args);
  await print(helpOf(name, command));
  return Exit.ok;
}

function explain(error: unknown, argv: readonly string[]): Exit {
  const code = String(codeOf(error) ?? 'ERR_FAILED');
  const message = messageOf(error);
  const help = code === 'ERR_USAGE' && COMMANDS.has(argv[0]) ? ` (See spillway ${argv[0]} --help.)` : '';
  note(argv.includes('--json') ? JSON.stringify({ error: { code, message } }) : `spillway: ${message}${help}`);
  return code === 'ERR_USAGE' || code === 'ERR_INVALID_OPTION' ? Exit.usage : Exit.failed;
}

const argv = process.argv.slice(2);
// Output has been awaited, and a config module may have left connections open.
process.exit(await run(argv).catch((error) => explain(error, argv)));
