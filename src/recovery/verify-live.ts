/** Only the holder of the lock may open the data file, so a folder in use is read by its owner, a page at a time. */
import { fromPlainError } from '../base/errors.js';
import type { Cursor, Reply } from '../ipc/calls.js';
import { Connection } from '../ipc/connection.js';
import { unresponsiveError } from '../ipc/errors.js';
import { PendingCalls } from '../ipc/pending-calls.js';
import { withoutEarlierRelease } from '../ownership/earlier-release.js';
import { Endpoint } from '../platform/endpoint.js';
import type { VerifyReport } from './reports.js';

const SILENCE_MAX_MS = 30_000;
const OWNER_GONE = Symbol('the owner has gone');

/** `undefined` if the owner went away first. Its lanes need no reading here: it checks each record that it takes in. */
export async function verifyThroughOwner(folder: string): Promise<VerifyReport | undefined> {
  withoutEarlierRelease(folder);
  const endpoint = new Endpoint(folder);
  let isWelcome = false;
  const calls = new PendingCalls(
    (frame) => isWelcome && connection.send(frame),
    () => {},
  );
  const silence = setTimeout(() => calls.fail(unresponsiveError(folder, SILENCE_MAX_MS)), SILENCE_MAX_MS);
  const connection: Connection = new Connection(
    endpoint,
    { isReturning: false },
    {
      onActivity: () => silence.refresh(),
      onWelcome() {
        isWelcome = true;
        calls.sendAll();
      },
      onRefusal: (error) => calls.fail(fromPlainError(error)),
      onAnswer: (frame, records) => calls.answer(frame, records),
      onEvent() {},
      onClose: () => calls.fail(OWNER_GONE),
    },
  );
  try {
    return await readPages((from) => calls.call('verify', { from }));
  } catch (error) {
    if (error === OWNER_GONE) return undefined;
    throw error;
  } finally {
    clearTimeout(silence);
    calls.close(OWNER_GONE);
    connection.close();
    endpoint.close();
  }
}

async function readPages(read: (from: Cursor | undefined) => Promise<Reply<'verify'>>): Promise<VerifyReport> {
  const report: VerifyReport = { ok: true, live: true, rowCount: 0, messageCount: 0, problems: [] };
  for (let page = await read(undefined); ; page = await read(page.next)) {
    report.rowCount += page.rowCount;
    report.messageCount += page.messageCount;
    report.problems.push(...page.problems);
    if (!page.next) return { ...report, ok: report.problems.length === 0 };
  }
}
