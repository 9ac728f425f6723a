/** One instance of an application whose disk goes with it. */
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Job, type Message, open, type PushOptions, type Queue, UnrecoverableError } from 'spillway';
import type { Place } from 'spillway/handoff';
import { redisList } from 'spillway/redis';
import { nowMicros, openJournal, type Plan } from '../journal.js';
import { seeded } from '../random.js';
import { JOBS, MESSAGES } from '../work.js';
import type { Arrival, Chore, Fact, Role, Setting } from './facts.js';
import { placeOf } from './place.js';

type Note = { key: string; padding: string };

const PUSH_EVERY_MS = 25;
/** The requests that are under way at SIGTERM: more than a small store takes in. */
const LAST_BURST = 1500;
const PADDING = '.'.repeat(1000);
/** While Redis is away, forwarders wait for it for half of this. */
const CLOSE_MS = 3000;
const DRAIN_MAX_MS = 120_000;
/** Another store may have been quicker. */
const BACKLOG_MAX_MS = 10_000;
const DAY_MS = 86_400_000;
/** One job in so many is doomed, and one parked. They go from store to store until the end. */
const KEPT_ONE_IN = 60;

const { setting, role }: { setting: Setting; role: Role } = JSON.parse(process.argv[2]);
const { name } = role;
const note = openJournal<Fact>(join(setting.folder, 'journals'), name);
const random = seeded(`${setting.seed} ${name}`);
const sentAt = new Map<string, number>();
let nextNumber = 0;
let refused = 0;

function watched(place: Place): Place {
  return {
    description: place.description,
    list: (signal) => place.list(signal),
    create: (object, bytes, signal) => place.create(object, bytes, signal),
    delete: (object, signal) => place.delete(object, signal),
    async read(object, signal) {
      const bytes = await place.read(object, signal);
      if (object.endsWith('.part')) note({ is: 'readPart', name: object, by: name });
      return bytes;
    },
  };
}

function encode({ id, data: { key, padding } }: Message<Note>): string {
  if (padding !== PADDING) note({ is: 'trouble', text: `The body of ${key} has changed.` });
  const arrival: Arrival = { key, id, sentBy: name, sentAt: nowMicros() };
  sentAt.set(key, arrival.sentAt);
  return JSON.stringify(arrival);
}

async function run({ id, data: chore, attempt }: Job<Chore>): Promise<void> {
  const [startedMs, at] = [Date.now(), nowMicros()];
  await sleep(random(10));
  note({ is: 'ran', id, chore, attempt, by: name, startedMs, at, endedAt: nowMicros() });
  if (chore.plan === 'doomed') throw new UnrecoverableError('Doomed by plan.');
  if (chore.plan === 'flaky' && attempt === 1) throw new Error('Flaky by plan.');
}

/** A small store fills up in an outage. */
function push<Value>(queue: Queue<Value>, value: Value, options?: PushOptions): string | undefined {
  const id = queue.tryPush(value, options);
  if (id === undefined) refused++;
  return id;
}

function pushMessages(count: number): void {
  for (let index = 0; index < count; index++) {
    const key = `${name}:${nextNumber++}`;
    const id = push(messages, { key, padding: PADDING });
    if (id) note({ is: 'pushed', key, id });
  }
}

function addJob(): void {
  const key = `${name}:${nextNumber++}`;
  const plan: Plan = (['doomed', 'parked'] as const)[random(KEPT_ONE_IN)] ?? (random(8) === 0 ? 'flaky' : 'plain');
  const group = plan !== 'parked' && random(2) === 0 ? `${name} ${random(4)}` : undefined;
  const delayMs = plan === 'parked' ? DAY_MS : group ? 0 : random(2) * random(3000);
  const id = push(jobs, { key, plan, group, notBeforeMs: Date.now() + delayMs }, { delayMs, ...(group && { group }) });
  if (id) note({ is: 'added', key, id, plan, by: name });
}

/** What will not drain shows as lost or misplaced. The rest is purged, so that the place can be empty. */
async function drain(): Promise<void> {
  const peek = (state: 'waiting' | 'delayed' | 'dead') => jobs.peek({ state, limit: Infinity });
  for (const endMs = performance.now() + DRAIN_MAX_MS; performance.now() < endMs; await sleep(100)) {
    if ((await store.stats()).handoff?.backlogs !== 0) continue;
    const parked = (await peek('delayed')).filter(({ data }) => data.plan === 'parked');
    const { waiting, delayed } = (await store.stats()).messages;
    if (waiting + delayed === parked.length) break;
  }
  for (const state of ['waiting', 'delayed', 'dead'] as const) {
    for (const { id, data } of await peek(state)) note({ is: 'left', key: data.key, id, state });
    await jobs.purge({ state });
  }
}

async function close(): Promise<void> {
  const startMs = performance.now();
  const { remaining, handedOff = 0 } = await store.close({ timeoutMs: CLOSE_MS });
  if (remaining > 0) note({ is: 'trouble', text: `${name} kept ${remaining} messages on its disk.` });
  note({ is: 'closed', handedOff, refused, tookMs: Math.round(performance.now() - startMs) });
  note({ is: 'sent', by: name, times: [...sentAt] });
  process.exit(0);
}

process.on('disconnect', () => process.exit(1));
const handoff = watched(await placeOf(setting));
const store = await open({
  path: join(setting.folder, name),
  handoff,
  ...(role.maxBytes && { maxBytes: role.maxBytes }),
});
store.on('error', ({ code, message }) => note({ is: 'trouble', text: `${code}: ${message}` }));
store.on('drop', ({ queue, reason }) => {
  if (reason !== 'purged') note({ is: 'trouble', text: `${name} dropped messages of ${queue}: ${reason}.` });
});
for (const event of ['down', 'dead', 'pressure'] as const) store.on(event, () => {});
const messages = store.queue<Note>(MESSAGES);
const jobs = store.queue<Chore>(JOBS);
messages.forward(redisList({ url: setting.redisUrl, key: MESSAGES, command: 'RPUSH', encode }));
jobs.consume(run, { concurrency: 8, attempts: 2, backoff: { type: 'fixed', delayMs: 300 } });
if (role.isLast) await drain().then(close);
const pushing = setInterval(() => {
  pushMessages(1 + random(3));
  if (random(2) === 0) addJob();
}, PUSH_EVERY_MS);
process.on('SIGTERM', () => {
  clearInterval(pushing);
  if (!role.maxBytes) pushMessages(LAST_BURST);
  void close();
});
for (const endMs = performance.now() + BACKLOG_MAX_MS; role.awaitsBacklog && performance.now() < endMs; await sleep(20))
  if ((await store.stats()).usageRatio > 0.5) break;
process.send?.('ready');
