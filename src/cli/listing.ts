/** Messages for the eye, as `peek` and `dead` show them. */
import { inspect } from 'node:util';
import { printable } from '../base/text.js';
import type { ChildCounts, ListOptions, Queue, StoredMessage } from '../index.js';
import type { Arguments, Flags } from './command.js';
import { toExportLine } from './export-line.js';
import { note, print } from './output.js';
import { clip, count, duration } from './text.js';

export const LIST_FLAGS: Flags = { 'limit N': 'How many to show (default 20)' };

const BODY_COLUMNS = 400;

export function limitOf(args: Arguments): number {
  return args.integer('limit', 1) ?? 20;
}

export function formatOf(args: Arguments): (message: StoredMessage) => string {
  // Without the lines for its children's ends, which only export prints, a copy of a parent would wait for ever.
  return args.has('json')
    ? (message) => toExportLine({ ...message, kin: { childOf: message.kin?.childOf } })
    : describe;
}

/** `total` is how many there are in all. */
export async function list(args: Arguments, queue: Queue, options: ListOptions, total: number): Promise<void> {
  const format = formatOf(args);
  let shown = 0;
  for await (const page of queue.pages(options)) {
    if (!(await print(page.map(format).join('\n')))) return;
    shown += page.length;
  }
  if (shown === 0 && !args.has('json')) note(`${queue.name} has no ${options.state ?? 'waiting or delayed'} messages.`);
  if (shown === options.limit && shown < total) note(`That is ${count(shown)} of ${count(total)}. --limit shows more.`);
}

function describe(message: StoredMessage): string {
  const { id, state, name, priority, attempts, headers, enqueuedAt, dueAt, expiresAt, children, progress } = message;
  const { error, failedAt, startedAt, pid, finishedAt, result, group, dedupeKey, schedule, keepResultsMs } = message;
  const nowMs = Date.now();
  const facts = [
    state,
    `pushed ${duration(nowMs - enqueuedAt)} ago`,
    state === 'delayed' && `due in ${duration(dueAt - nowMs)}`,
    startedAt && `started ${duration(nowMs - startedAt)} ago in process ${pid}`,
    finishedAt && `finished ${duration(nowMs - finishedAt)} ago`,
    failedAt && `failed ${duration(nowMs - failedAt)} ago`,
    expiresAt && state !== 'dead' && state !== 'completed' && `expires in ${duration(expiresAt - nowMs)}`,
    priority && `priority ${priority}`,
    attempts && `attempts ${attempts}`,
    name !== undefined && `name ${JSON.stringify(name)}`,
    group && `group ${JSON.stringify(group)}`,
    dedupeKey && `key ${JSON.stringify(dedupeKey)}`,
    schedule && `schedule ${JSON.stringify(schedule.name)}`,
    keepResultsMs && `result kept for ${duration(keepResultsMs)}`,
    headers && `headers ${JSON.stringify(headers)}`,
  ];
  const lines = [printable(`${id}  ${facts.filter(Boolean).join(', ')}`), `  ${clip(bodyOf(message), BODY_COLUMNS)}`];
  if (children) lines.push(`  children: ${childrenLine(children)}`);
  if (progress !== undefined) lines.push(`  ${clip(`progress: ${JSON.stringify(progress)}`, BODY_COLUMNS)}`);
  if (error) lines.push(`  ${clip(`${error.name}: ${error.message}`, BODY_COLUMNS)}`);
  if (result !== undefined) lines.push(`  ${clip(`result: ${oneLine(result)}`, BODY_COLUMNS)}`);
  return lines.join('\n');
}

function childrenLine({ total, completed, dead, gone }: ChildCounts): string {
  return `${count(completed)} completed, ${count(dead)} dead and ${count(gone)} gone, of ${count(total)}`;
}

function bodyOf({ codec, data, bytes }: StoredMessage): string {
  if (data === undefined) return `undecodable ${codec}: ${inspect(bytes)}`;
  if (codec === 'json') return bytes.toString();
  return `${codec}: ${oneLine(data)}`;
}

function oneLine(value: unknown): string {
  return inspect(value, { breakLength: Infinity, compact: true, depth: 6 });
}
