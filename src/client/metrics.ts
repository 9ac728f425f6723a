/** A store's figures in the Prometheus text format, or in OpenMetrics. */
import { wallMs } from '../base/clock.js';
import type { ForwarderState } from '../base/message.js';
import { isFailing, type QueueStats, type StoreStats } from '../base/stats.js';
import type { Request } from '../ipc/calls.js';
import { StoreLimits } from '../ring/limit-table.js';
import type { Handle } from './handle.js';
import { readStats } from './stats.js';

export type MetricsFormat = 'prometheus' | 'openmetrics';

type Sample = Readonly<{ value: number; suffix?: string; state?: string }>;
type Type = 'gauge' | 'counter' | 'summary';
type Metric<Source> = readonly [
  name: string,
  type: Type,
  help: string,
  read: (source: Source) => number | Sample[] | undefined,
];
/** All of `stats` if the engine answered, a few figures if it did not, and none in a closed store. */
type Figures = Partial<StoreStats> & { isEngineUp: boolean };

/** Well within the time that Prometheus gives a scrape. */
const ENGINE_TIMEOUT_MS = 1500;

const MESSAGE_STATES = ['waiting', 'delayed', 'active', 'dead'] as const;
const FORWARDER_STATES: readonly ForwarderState[] = ['live', 'catching-up', 'down', 'blocked', 'paused'];

const STORE_METRICS: readonly Metric<Figures & { accepting: boolean }>[] = [
  ['accepting', 'gauge', 'Whether a push would be accepted now.', (store) => Number(store.accepting)],
  [
    'engine_up',
    'gauge',
    'Whether the engine answered. Queues have series only if it did.',
    (store) => Number(store.isEngineUp),
  ],
  [
    'buffer_refused_total',
    'counter',
    'Messages refused for lack of room, in all queues.',
    (store) => store.totals?.refused,
  ],
  ['buffer_usage_ratio', 'gauge', 'The share of maxBytes that is in use.', (store) => store.usageRatio],
  ['buffer_used_bytes', 'gauge', 'The size of all stored messages.', (store) => store.usedBytes],
  ['buffer_max_bytes', 'gauge', 'The cap on stored messages.', (store) => store.maxBytes],
  [
    'buffer_messages',
    'gauge',
    'The messages of all queues, listed or not; waiting includes active.',
    ({ messages }) => Object.entries(messages ?? {}).map(([state, value]) => ({ state, value })),
  ],
  ['queues', 'gauge', 'How many queues the store knows, listed or not.', (store) => store.queueCount],
  [
    'buffer_full_in_seconds',
    'gauge',
    'When the store will be full at its growth of the last few seconds; +Inf if it is not growing.',
    ({ fullInMs }) => (fullInMs === undefined ? undefined : (fullInMs ?? Infinity) / 1000),
  ],
  [
    'handoff_up',
    'gauge',
    'Whether the last look reached the handoff place.',
    ({ handoff }) => handoff && Number(handoff.lastError === null),
  ],
  ['handoff_backlogs', 'gauge', 'Backlogs that wait in the handoff place.', ({ handoff }) => handoff?.backlogs],
  ['handoff_messages', 'gauge', 'The messages of those backlogs.', ({ handoff }) => handoff?.messages],
  ['handoff_bytes', 'gauge', 'The size of those messages, uncompressed.', ({ handoff }) => handoff?.bytes],
  [
    'handoff_oldest_age_seconds',
    'gauge',
    'How long the oldest of those backlogs has waited.',
    ({ handoff }) => handoff && Math.max(0, wallMs() - (handoff.oldestAt ?? Infinity)) / 1000,
  ],
  [
    'handoff_unreadable',
    'gauge',
    'Objects there that are damaged, foreign or newer.',
    ({ handoff }) => handoff?.unreadable,
  ],
];

const QUEUE_METRICS: readonly Metric<QueueStats>[] = [
  [
    'messages',
    'gauge',
    'Stored messages by state.',
    (queue) => MESSAGE_STATES.map((state) => ({ state, value: queue[state] })),
  ],
  ['queue_used_bytes', 'gauge', "The size of the queue's stored messages.", (queue) => queue.usedBytes],
  ['queue_consumers', 'gauge', 'Its consumers in all processes.', (queue) => queue.consumers],
  ['queue_paused', 'gauge', 'Whether the queue is paused.', (queue) => Number(queue.paused)],
  [
    'oldest_age_seconds',
    'gauge',
    'The age of the oldest message that is next in line or active.',
    (queue) => queue.oldestAgeMs / 1000,
  ],
  [
    'fallback_active',
    'gauge',
    "Whether messages are being kept because the queue's destination is down or blocked.",
    ({ forwarder }) => Number(isFailing(forwarder?.state)),
  ],
  [
    'forwarder_state',
    'gauge',
    "1 for the state of the queue's forwarder; absent if it has none.",
    ({ forwarder }) =>
      forwarder ? FORWARDER_STATES.map((state) => ({ state, value: Number(state === forwarder.state) })) : [],
  ],
  [
    'residence_seconds',
    'summary',
    'The time from push to delivery.',
    ({ totals }) => [
      { suffix: '_sum', value: totals.residenceMs / 1000 },
      { suffix: '_count', value: totals.delivered },
    ],
  ],
  ['pushed_total', 'counter', 'Messages accepted.', ({ totals }) => totals.pushed],
  ['refused_total', 'counter', 'Messages refused for lack of room.', ({ totals }) => totals.refused],
  ['delivered_total', 'counter', 'Messages confirmed by a broker or a handler.', ({ totals }) => totals.delivered],
  ['retried_total', 'counter', 'Failed runs of jobs that were given another.', ({ totals }) => totals.retried],
  ['dead_total', 'counter', 'Messages that became dead letters.', ({ totals }) => totals.dead],
  [
    'dropped_total',
    'counter',
    'Messages that expired, overflowed, or were purged or cancelled.',
    ({ totals }) => totals.dropped,
  ],
  ['deduplicated_total', 'counter', 'Messages discarded for their dedupe key.', ({ totals }) => totals.deduplicated],
];

/** Never rejects and never waits long, since the figures matter most when the store is in trouble. */
export async function readMetrics(handle: Handle, request: Omit<Request<'stats'>, 'from'>): Promise<Figures> {
  const { client, producer } = handle.session;
  const isWorthAsking = !handle.isClosed && !client.watchdog.describeStall();
  const stats = isWorthAsking && (await readStats(handle, request, ENGINE_TIMEOUT_MS).catch(() => undefined));
  if (stats) return { ...stats, isEngineUp: true };
  if (handle.isClosed) return { isEngineUp: false };
  // What the engine published in the ring after its last commit.
  const limits = new StoreLimits();
  producer.control.limits.readStore(limits);
  const { usedBytes, maxBytes } = limits;
  const totals = { refused: producer.control.refusals.total };
  return { usedBytes, maxBytes, usageRatio: usedBytes / maxBytes, totals, isEngineUp: false };
}

export function formatMetrics(figures: Figures, accepting: boolean, format: MetricsFormat): string {
  // Names hold no control characters, so these are the only two to escape.
  const queues = Object.entries(figures.queues ?? {}).map(
    ([name, queue]) => [`queue="${name.replace(/["\\]/g, '\\$&')}"`, queue] as const,
  );
  return [
    ...STORE_METRICS.map((metric) => formatFamily(metric, [['', { ...figures, accepting }]], format)),
    ...QUEUE_METRICS.map((metric) => formatFamily(metric, queues, format)),
    format === 'openmetrics' ? '# EOF\n' : '',
  ].join('');
}

function formatFamily<Source>(
  [name, type, help, read]: Metric<Source>,
  sources: readonly (readonly [label: string, source: Source])[],
  format: MetricsFormat,
): string {
  // In OpenMetrics only a counter's samples have the suffix.
  const family = format === 'openmetrics' ? name.replace(/_total$/, '') : name;
  let text = `# HELP spillway_${family} ${help}\n# TYPE spillway_${family} ${type}\n`;
  for (const [label, source] of sources) {
    const reading = read(source) ?? [];
    const samples: Sample[] = typeof reading === 'number' ? [{ value: reading }] : reading;
    for (const { value, suffix = '', state } of samples) {
      const labels = [label, state && `state="${state}"`].filter(Boolean).join();
      text += `spillway_${name}${suffix}${labels && `{${labels}}`} ${value === Infinity ? '+Inf' : value}\n`;
    }
  }
  return text;
}
