/**
 * The versions of other libraries that Spillway works with. package.json accepts any, since a range there would stop the
 * install of someone who has an older one and never uses it with Spillway.
 *
 * Import a library with `import * as` if an old version lacks one of the names, or Node fails before this check runs.
 */
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { SpillwayError } from '../base/errors.js';

const PEERS = {
  '@aws-sdk/client-s3': { oldest: '3.635.0', newestMajor: 3 },
  '@bull-board/api': { oldest: '9.10.1', newestMajor: 9 },
  amqplib: { oldest: '0.10.6', newestMajor: 2 },
  bullmq: { oldest: '5.58.0', newestMajor: 6 },
  ioredis: { oldest: '5.4.1', newestMajor: 6 },
  kafkajs: { oldest: '2.2.4', newestMajor: 2 },
  mongodb: { oldest: '6.17.0', newestMajor: 7 },
  pg: { oldest: '8.7.1', newestMajor: 8 },
};

/** Throws if the installed version is too old, and warns if its major version is newer than any that was tested. */
export function checkPeer(name: keyof typeof PEERS): void {
  const { oldest, newestMajor } = PEERS[name];
  const version = requirePeer(name, oldest);
  if (version === undefined || Number.parseInt(version, 10) <= newestMajor) return;
  const text = `Spillway is tested with ${name} up to ${newestMajor}, and ${version} is installed.`;
  process.emitWarning(text, { type: 'SpillwayWarning', code: 'untested-version' });
}

/** Throws if the installed version is before `oldest`, and otherwise returns it. */
export function requirePeer(name: keyof typeof PEERS, oldest: string): string | undefined {
  const version = installedVersion(name);
  if (version === undefined) return undefined;
  const [found, needed] = [version, oldest].map((each) => each.split('.', 3).map((part) => Number.parseInt(part, 10)));
  if ((found[0] - needed[0] || found[1] - needed[1] || found[2] - needed[2]) < 0) {
    const problem = `This part of Spillway needs ${name} ${oldest} or later, and ${version} is installed.`;
    throw new SpillwayError('ERR_INSTALL', `${problem} Run npm install ${name}@${PEERS[name].newestMajor}.`);
  }
  return version;
}

/** `undefined` where the library has no package.json to go by, as inside an application's bundle. */
function installedVersion(name: string): string | undefined {
  try {
    const load = createRequire(import.meta.url);
    // Not every library exports its package.json, so it is looked for above the entry file.
    for (let folder = dirname(load.resolve(name)); folder !== dirname(folder); folder = dirname(folder)) {
      const file = join(folder, 'package.json');
      if (existsSync(file) && load(file).name === name) return load(file).version;
    }
  } catch {
    // A library that is missing is reported by its import.
  }
  return undefined;
}
