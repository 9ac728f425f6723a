/** Only the holder of the lock may open the data file, so a folder in use is read by its owner, a page at a time. */
import { closeSync, openSync } from 'node:fs';
import { connect } from 'node:net';
import { fromPlainError, SpillwayError } from '../base/errors.js';
import { deferred } from '../base/waiting.js';
import { pathThrough, SOCKET_NAME } from '../folder/folder.js';
import type { Cursor, Reply } from '../ipc/calls.js';
import type { ClientFrame, EngineFrame } from '../ipc/frames.js';
import { FrameReader, sendFrame } from '../ipc/wire.js';
import type { VerifyReport } from './reports.js';

const SILENCE_MAX_MS = 30_000;

export function unresponsive(folder: string): SpillwayError {
  const message = `The process that owns ${folder} does not answer. Try again, or end that process.`;
  return new SpillwayError('ERR_OWNER_UNRESPONSIVE', message);
}

/** `undefined` if the owner went away first. Its lanes need no reading here: it checks each record that it takes in. */
export async function verifyThroughOwner(folder: string): Promise<VerifyReport | undefined> {
  const report: VerifyReport = { ok: true, live: true, rowCount: 0, messageCount: 0, problems: [] };
  const { promise, resolve, reject } = deferred<VerifyReport | undefined>();
  const folderFd = openSync(folder, 'r');
  const socket = connect(pathThrough(folderFd, SOCKET_NAME));
  const ask = (id: number, from: Cursor | undefined): void =>
    sendFrame(socket, { id, name: 'verify', request: { from }, lazy: false } satisfies ClientFrame);
  socket.setTimeout(SILENCE_MAX_MS, () => reject(unresponsive(folder)));
  socket.on('error', () => {});
  socket.on('close', () => resolve(undefined));
  socket.on('data', (chunk: Buffer) => frames.read(chunk) || socket.destroy());
  const frames = new FrameReader<EngineFrame>((frame) => {
    if (typeof frame !== 'object' || !('id' in frame)) return;
    if ('error' in frame) return reject(fromPlainError(frame.error));
    const page = frame.reply as Reply<'verify'>;
    report.rowCount += page.rowCount;
    report.messageCount += page.messageCount;
    report.problems.push(...page.problems);
    if (page.next) ask(frame.id + 1, page.next);
    else resolve({ ...report, ok: report.problems.length === 0 });
  });
  ask(1, undefined);
  try {
    return await promise;
  } finally {
    socket.destroy();
    closeSync(folderFd);
  }
}
