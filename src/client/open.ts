import { accessSync, constants, existsSync, realpathSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { SpillwayError } from '../base/errors.js';
import {
  boolean,
  callable,
  checkOptions,
  integer,
  number,
  oneOf,
  required,
  rule,
  TIMER_MAX_MS,
  text,
} from '../base/options.js';
import { RELEASE } from '../base/release.js';
import type { Overflow } from '../base/stats.js';
import { dataPath, folderError, identityPath, readIdentity, refuseOtherUser } from '../folder/folder.js';
import type { Place } from '../handoff/place.js';
import { withoutEarlierRelease } from '../ownership/earlier-release.js';
import { isAlreadyThere } from '../platform/errno.js';
import { type FileIdentity, fileIdentity } from '../platform/file-identity.js';
import { makePrivateFolder } from '../platform/file-owner.js';
import { checkPermissions } from '../platform/permissions.js';
import { checkPlatform } from '../platform/system.js';
import { LANE_MAX_BYTES } from '../ring/lane-file.js';
import { Handle } from './handle.js';
import { Agent } from './handoff/agent.js';
import { Session } from './session.js';
import { Store } from './store.js';
import { refuseInHandlerThread } from './threads/inside.js';

export interface OpenOptions {
  /** The store's folder, created with mode 0700. It must be on a local filesystem. */
  path: string;
  /** With `false`, a folder that holds no store is refused. Default `true`. */
  create?: boolean;
  /** The cap on stored messages, for the whole folder. Default: as stored, else 1 GiB. */
  maxBytes?: number;
  /** What happens at `maxBytes`. Default: as stored, else `'reject'`. */
  overflow?: Overflow;
  /** The longest that an accepted message stays neither delivered nor durable. Default: as stored, else 100. */
  syncIntervalMs?: number;
  /** Default 16 MiB. */
  maxMessageBytes?: number;
  /** This thread's share of the ring, rounded up to 64 KiB: how long a stalled disk goes unnoticed. Default 4 MiB. */
  laneBytes?: number;
  /** The longest that `push` blocks on a full lane. Default 1,000. */
  maxWaitMs?: number;
  /** A place that outlives this disk, from `spillway/handoff`: backlogs are handed over to it, and taken in from it. */
  handoff?: Place;
}

const MiB = 2 ** 20;
const RULES = {
  path: required(text),
  create: boolean,
  maxBytes: integer(1024),
  overflow: oneOf('reject', 'drop-oldest'),
  syncIntervalMs: integer(1, 60_000),
  maxMessageBytes: integer(1, 256 * MiB),
  laneBytes: integer(1024, LANE_MAX_BYTES / 2),
  maxWaitMs: number(0, TIMER_MAX_MS),
  handoff: rule("what s3 or directory of 'spillway/handoff' returns", (value) =>
    (['list', 'read', 'create', 'delete'] as const).every((name) => callable.accepts((value as Place | null)?.[name])),
  ),
};

type Shared = { openCount: number; readonly session: Promise<Session>; started?: Session };

/** By folder. On the global object, so that it outlives a hot reload of this module. Each release has its own. */
const SESSIONS = Symbol.for(`spillway.sessions.${RELEASE}`);
const globals = globalThis as { [SESSIONS]?: Map<FileIdentity, Shared> };
globals[SESSIONS] ??= new Map();
const sessions = globals[SESSIONS];

/** Opens the store in a folder. Any number of threads and processes may open the same one. */
export async function open(options: OpenOptions): Promise<Store> {
  checkOptions('open', options, RULES);
  refuseInHandlerThread();
  checkPlatform();
  checkPermissions();
  const {
    path,
    create = true,
    maxBytes,
    overflow,
    syncIntervalMs,
    maxMessageBytes = 16 * MiB,
    laneBytes = 4 * MiB,
    maxWaitMs = 1000,
    handoff,
  } = options;
  const { folder, key } = findFolder(path, create);
  if (sessions.get(key)?.started?.client.checkFolder() === false) sessions.delete(key);
  const shared = sessions.get(key) ?? { openCount: 0, session: Session.start(folder, laneBytes) };
  sessions.set(key, shared);
  shared.openCount++;
  const release = async (): Promise<void> => {
    if (--shared.openCount > 0) return;
    if (sessions.get(key) === shared) sessions.delete(key);
    await shared.session.then(
      (session) => session.close(),
      () => {},
    );
  };

  try {
    const session = await shared.session;
    shared.started = session;
    if ((maxBytes ?? overflow ?? syncIntervalMs) !== undefined)
      await session.configure({ maxBytes, overflow, syncIntervalMs });
    session.events.start();
    return new Store(new Handle(session, maxMessageBytes, maxWaitMs), release, handoff && new Agent(session, handoff));
  } catch (error) {
    await release();
    throw folderError(error, path);
  }
}

function findFolder(path: string, create: boolean): { folder: string; key: FileIdentity } {
  try {
    if (create) makeFolder(path);
    else if (![identityPath(path), dataPath(path)].some((file) => statSync(file, { throwIfNoEntry: false }))) {
      throw new SpillwayError('ERR_NO_STORE', `There is no store in ${JSON.stringify(path)}. Check the path.`);
    }
    const folder = realpathSync.native(path);
    refuseOtherUser(folder);
    readIdentity(folder); // Refuses a file, and a newer format, before anything is touched.
    accessSync(folder, constants.R_OK | constants.W_OK | constants.X_OK);
    withoutEarlierRelease(folder); // Its owner may be frozen, and would never answer.
    return { folder, key: fileIdentity(folder) };
  } catch (error) {
    throw folderError(error, path);
  }
}

/** Node's own `recursive` spins for ever where a parent exists and takes no children, as in a deleted working folder. */
function makeFolder(path: string): void {
  if (existsSync(path)) return;
  if (dirname(path) !== path) makeFolder(dirname(path));
  try {
    makePrivateFolder(path);
  } catch (error) {
    if (!isAlreadyThere(error)) throw error;
  }
}
