/** Runs an engine as its folder's owner: the lock, the socket, the files that must stay in place, and the way out. */
import { createRequire } from 'node:module';
import { installError, type PlainError, SpillwayError } from '../base/errors.js';
import { dataPath, folderError, ownerLockPath, readIdentity } from '../folder/folder.js';
import { PROTOCOL_VERSION } from '../ipc/handshake.js';
import { Server } from '../ipc/server.js';
import { FolderWatch, vanishedError } from '../ownership/folder-watch.js';
import { HeartbeatWriter } from '../ownership/heartbeat.js';
import type { Launch } from '../ownership/launch.js';
import { takeOwnerLock } from '../ownership/owner-lock.js';
import { Endpoint } from '../platform/endpoint.js';
import { handOverChanges } from '../platform/file-owner.js';
import { noteCleanStop } from '../recovery/clean-stop.js';
import { Admission, Control, controlPath } from '../ring/control.js';
import type { Clock } from './context.js';
import type { Engine } from './engine.js';
import { Loop } from './loop.js';

const SUCCESSOR_WAIT_MS = 5000;
/** File times come from a coarser clock than ours. */
const FILE_CLOCK_SLACK_MS = 1000;

const clock: Clock = { wallMs: () => Date.now(), steadyMs: () => performance.now() };

export interface OwnerListener {
  /** A successor can take the folder now. */
  onReady(): void;
  /** From now on the process must not just exit, but call `stop` and wait for `own`. */
  onServing(stop: () => void): void;
}

/** Resolves when the engine has stopped, or at once if another has the folder. The process must then end. */
export async function own(launch: Launch, listener: OwnerListener): Promise<void> {
  const { folder, precedence, isSuccessor } = launch;
  try {
    if (isSuccessor) {
      await loadStorage();
      listener.onReady();
    }
    const lock = await takeOwnerLock(folder, isSuccessor ? SUCCESSOR_WAIT_MS : 0);
    if (!lock) return;
    const server = new Server(folder, precedence);
    const endpoint = new Endpoint(folder);
    await server.listen(endpoint);
    const ownership = new FolderWatch().pin(ownerLockPath(folder)).pin(endpoint.path);
    noteCleanStop(folder, await runEngine(launch, lock.fd, server, ownership, listener));
    lock.release();
    server.close();
  } catch (error) {
    throw folderError(error, folder);
  }
}

/** Loaded late, so that an engine that loses the election ends quickly. `require` is faster than `import`. */
async function loadStorage(): Promise<[typeof import('./engine.js'), typeof import('../recovery/open.js')]> {
  const require = createRequire(import.meta.url);
  try {
    // Yarn's Plug'n'Play resolves an ES module's imports only under `import`.
    if (process.versions.pnp) return [await import('./engine.js'), await import('../recovery/open.js')];
    return [require('./engine.js'), require('../recovery/open.js')];
  } catch (error) {
    throw installError('lmdb', error);
  }
}

async function runEngine(
  { folder, followsCrash }: Launch,
  lockFd: number,
  server: Server,
  ownership: FolderWatch,
  listener: OwnerListener,
): Promise<Control> {
  const sinceMs = Date.now() - FILE_CLOCK_SLACK_MS;
  const [{ Engine }, { openDataFile }] = await loadStorage();
  let dataFile: Awaited<ReturnType<typeof openDataFile>> | undefined;
  let engine: Engine | undefined;
  try {
    const report = (detail: PlainError): void => server.broadcast({ event: 'error', detail });
    dataFile = await openDataFile(folder, report, lockFd, followsCrash ? 'crash' : 'start');
    engine = new Engine(folder, dataFile, clock, (event) => server.broadcast(event));
    const control = new Control(folder);
    const heartbeat = new HeartbeatWriter(folder, control, PROTOCOL_VERSION);
    const checkFiles = watchFiles(folder, control, ownership);
    const storeId = readIdentity(folder) as string;
    const loop = new Loop(engine, {
      beat: (sleepMs) => heartbeat.beat(sleepMs),
      hasUnsent: () => server.hasUnsent,
      inspect() {
        handOverChanges(folder, sinceMs);
        checkFiles();
      },
    });
    const ended = loop.run();
    listener.onServing(() => loop.resign());
    server.serve(storeId, loop);
    // Also after a failure, which may be the first sign that the folder is being deleted.
    await ended.finally(() => {
      heartbeat.close();
      checkFiles();
    });
    engine.finish();
    return control;
  } finally {
    engine?.close();
    dataFile?.close();
    handOverChanges(folder, sinceMs);
  }
}

/** Returns a check that throws if a file is gone that the engine cannot do without. */
function watchFiles(folder: string, control: Control, ownership: FolderWatch): () => void {
  const contents = new FolderWatch().pin(folder).pin(controlPath(folder)).expect(dataPath(folder));
  let removed: string | undefined;
  return () => {
    const lost = contents.findMissing();
    if (lost) {
      control.setAdmission(Admission.FAILING); // A thread that pushes without yielding would learn of it in no other way.
      throw vanishedError(lost);
    }
    // A lost lock or socket is reported by the next check, in case the whole folder is being deleted.
    if (removed) throw new SpillwayError('ERR_ENGINE', `${removed} was removed, so the engine starts again.`);
    removed = ownership.findMissing();
  };
}
