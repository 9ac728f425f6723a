/** Reads every row and says what is wrong. It changes nothing, and can stop and go on between any two rows. */

import type { Reply } from '../ipc/calls.js';
import { leftOf, PARKED_RANK, progressKey } from '../wal/block.js';
import type { FamilyRow } from '../wal/family-rows.js';
import { compareKeys, FIRST_KEY, holdsRecords, type Key, next, STORE_KEY, type Tally, tallyOf } from '../wal/keys.js';
import { addSums, sumsOf } from '../wal/queue-index.js';
import { LOST, parseRecordRow } from '../wal/record-row.js';
import { keptBytesOf, parseKept } from '../wal/results.js';
import { joinParts, parseJson, type Row } from '../wal/row-format.js';
import type { Rows } from '../wal/rows.js';
import {
  DEDUPE_FIELDS,
  GROUP_FIELDS,
  MEMBER_FIELDS,
  newKeysTally,
  newQueueRow,
  newSums,
  type QueueRow,
  type StoreRow,
  type Sums,
  tallyIn,
} from '../wal/schema.js';
import { queueOf, Table } from '../wal/tables.js';

const PROBLEMS_MAX = 100;
const PAGE_MS = 5;
const KEY_MAPS = new Map<number, readonly ['members' | 'groups' | 'dedupe', fields: number]>([
  [Table.MEMBER, ['members', MEMBER_FIELDS]],
  [Table.GROUP, ['groups', GROUP_FIELDS]],
  [Table.DEDUPE, ['dedupe', DEDUPE_FIELDS]],
]);

function otherTalliesOf({ backlog, keys = newKeysTally(), results, schedules }: QueueRow): string {
  const resultBytes = results?.bytes ?? 0;
  const keyCounts = [keys.members.count, keys.groups.count, keys.dedupe.count];
  return [backlog.parkedCount ?? 0, ...keyCounts, resultBytes, schedules?.count ?? 0].join();
}

/** Checks a few rows at a time, so that a running engine is not held up. */
export function inspectPage(rows: Rows, from: Key | undefined): Reply<'verify'> {
  const inspection = new Inspection(rows);
  const next = inspection.read(from ?? FIRST_KEY, PAGE_MS);
  const { rowCount, messageCount, problems } = inspection;
  return { rowCount, messageCount, problems, next };
}

export class Inspection {
  rowCount = 0;
  messageCount = 0;
  readonly problems: string[] = [];
  /** The keys can be believed, so the rows that exist are known exactly. */
  hasSoundKeys = true;
  readonly #rows: Rows;
  /** The tallies as counted from the rows. */
  readonly #counted = new Map<number, QueueRow>();
  #indexedCount = 0;

  constructor(rows: Rows) {
    this.#rows = rows;
  }

  /** Reads for about `budgetMs`. Returns the key to go on from, or `undefined` at the end. */
  read(from: Key, budgetMs: number): Key | undefined {
    const untilMs = performance.now() + budgetMs;
    let last: Key | undefined;
    for (const key of this.#rows.keysFrom(from)) {
      if (last && !(compareKeys(last, key) < 0)) {
        this.distrustKeys('Its keys are out of order.');
        return undefined;
      }
      last = key;
      this.rowCount++;
      if (key[0] !== Table.PART) this.#inspect(key);
      if (performance.now() >= untilMs) return next(key);
    }
    return undefined;
  }

  /** After reading everything, with no commit in between. */
  checkTotals(): void {
    const { valueCount } = this.#rows.measure();
    if (this.rowCount !== valueCount) this.distrustKeys(`${this.rowCount} of its ${valueCount} rows can be reached.`);
    this.#checkSums();
    const doubtsFamilies = parseJson<StoreRow>(this.#get(STORE_KEY))?.doubtsFamilies;
    for (const [queueKey, counted] of this.#counted) {
      const stated = this.#queueRow(queueKey);
      if (stated === null) continue;
      const differs = [Table.BLOCK, Table.DELAYED, Table.DEAD, Table.UNADMITTED].some((table) => {
        const [left, right] = [counted, stated ?? newQueueRow()].map((row) => tallyIn(row, table));
        return left.count !== right.count || left.bytes !== right.bytes;
      });
      const [left, right] = [counted, stated ?? newQueueRow()].map(otherTalliesOf);
      const familiesDiffer = !doubtsFamilies && counted.familyBytes !== stated?.familyBytes;
      if (differs || familiesDiffer || (left !== right && !stated?.isUnlinked))
        this.#note(`The tallies of ${this.#describe(queueKey)} do not match its rows.`);
    }
  }

  /** Format 1 has no sums. */
  #checkSums(): void {
    const store = parseJson<StoreRow>(this.#get(STORE_KEY));
    if (!store || store.format < 2 || this.problems.length > 0) return;
    const { sums } = store;
    const counted = newSums();
    for (const queueKey of this.#counted.keys()) addSums(counted, sumsOf(this.#queueRow(queueKey) ?? newQueueRow()), 1);
    const differs = Object.entries(counted).some(([name, value]) => sums[name as keyof Sums] !== value);
    if (differs) this.#note("The store's sums do not match its queues.");
    if (this.#indexedCount !== counted.queueCount) this.#note('The index of queues does not match them.');
  }

  distrustKeys(problem: string): void {
    this.hasSoundKeys = false;
    this.#note(problem);
  }

  #note(problem: string): void {
    if (this.problems.length < PROBLEMS_MAX) this.problems.push(problem);
    else this.problems[PROBLEMS_MAX] = 'More rows are damaged.';
  }

  #get(key: Key): Row | undefined {
    return joinParts(key, (partKey) => {
      const part = this.#rows.getPart(partKey);
      if (part?.fault === 'misplaced') this.hasSoundKeys = false;
      return part;
    });
  }

  #queueRow(queueKey: number): QueueRow | null | undefined {
    return parseJson<QueueRow>(this.#get([Table.QUEUE, queueKey]));
  }

  #describe(queueKey: number): string {
    const name = this.#queueRow(queueKey)?.name;
    return name ? `the queue ${JSON.stringify(name)}` : 'a queue';
  }

  #inspect(key: Key): void {
    const row = this.#get(key);
    if (!row) {
      this.distrustKeys(`The row ${key} is listed, but cannot be found.`);
      return;
    }
    if (key[0] === Table.QUEUE) this.#countedFor(key[1]);
    if (key[0] === Table.LOADED || key[0] === Table.BY_SIZE) this.#indexedCount++;
    if (holdsRecords(key)) this.#count(key);
    else if (row.intact) this.#countOther(key, row.bytes);
    if (row.intact) return;
    const queueKey = queueOf(key);
    const owner = queueKey === undefined ? 'the store' : this.#describe(queueKey);
    if (!holdsRecords(key)) {
      this.#note(`A row of bookkeeping of ${owner} is damaged.`);
      return;
    }
    // A count that no row of this size could have is itself damage.
    if (!(tallyOf(key).count <= 2 ** 15)) this.hasSoundKeys = false;
    const offsets = this.hasSoundKeys ? parseRecordRow(key, row, this.#rows.salt).offsets : [];
    const lostCount = offsets.filter((offset) => offset === LOST).length;
    this.messageCount -= lostCount;
    this.#note(`A row of ${owner} is damaged: ${lostCount} of its ${offsets.length} messages cannot be read.`);
  }

  #countedFor(queueKey: number): QueueRow {
    const counted = this.#counted.get(queueKey) ?? newQueueRow();
    this.#counted.set(queueKey, counted);
    return counted;
  }

  #countOther(key: Key, bytes: Buffer): void {
    if (key[0] === Table.FAMILY) {
      const { queueKey, sizeBytes }: FamilyRow = JSON.parse(bytes.toString());
      const owner = this.#countedFor(queueKey);
      owner.familyBytes = (owner.familyBytes ?? 0) + sizeBytes;
    }
    const map = KEY_MAPS.get(key[0]);
    if (!map && key[0] !== Table.RESULT && key[0] !== Table.SCHEDULE) return;
    const counted = this.#countedFor(key[1]);
    if (map) {
      counted.keys ??= newKeysTally();
      counted.keys[map[0]].count += bytes.length / 8 / map[1];
    } else if (key[0] === Table.RESULT) {
      counted.results ??= { bytes: 0, nextAt: 0 };
      const kept = parseKept(key[2], bytes);
      if (kept) counted.results.bytes += keptBytesOf(kept);
    } else {
      counted.schedules ??= { count: 0, bytes: 0, nextAt: 0, gone: [] };
      counted.schedules.count++;
    }
  }

  #count(key: Key): void {
    const progress = key[0] === Table.BLOCK ? this.#get(progressKey(key)) : undefined;
    const left: Tally = leftOf(key, progress?.intact ? progress.bytes : undefined);
    const tally = tallyIn(this.#countedFor(key[1]), key[0]);
    const { backlog } = this.#countedFor(key[1]);
    if (key[0] === Table.BLOCK && key[2] === PARKED_RANK) backlog.parkedCount = (backlog.parkedCount ?? 0) + left.count;
    tally.count += left.count;
    tally.bytes += left.bytes;
    this.messageCount += left.count;
  }
}
