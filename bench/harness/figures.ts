/** What a round can measure, and how it is written. */
import { readdirSync, readFileSync } from 'node:fs';
import { createHistogram } from 'node:perf_hooks';

export function formatNumber(value: number): string {
  return value.toLocaleString('en-US', { maximumSignificantDigits: 3 });
}

export function formatRate(perSecond: number): string {
  if (perSecond >= 999_500) return `${formatNumber(perSecond / 1e6)} M/s`;
  return perSecond >= 999.5 ? `${formatNumber(perSecond / 1e3)} k/s` : `${formatNumber(perSecond)}/s`;
}

export function formatMs(ms: number): string {
  if (ms >= 999.5) return `${formatNumber(ms / 1000)} s`;
  if (ms >= 0.9995) return `${formatNumber(ms)} ms`;
  return ms >= 0.0009995 ? `${formatNumber(ms * 1e3)} µs` : `${formatNumber(ms * 1e6)} ns`;
}

const formatMb = (bytes: number): string => `${formatNumber(bytes / 1e6)} MB`;

export const METRICS = {
  perSecond: { label: '', format: formatRate },
  p50: { label: 'median', format: formatMs },
  p99: { label: 'p99', format: formatMs },
  p999: { label: 'p99.9', format: formatMs },
  max: { label: 'max', format: formatMs },
  loopP99: { label: 'event-loop delay p99', format: formatMs },
  call: { label: 'median call', format: formatMs },
  toStart: { label: 'median push to start', format: formatMs },
  firstPush: { label: 'first push', format: formatMs },
  life: { label: 'whole script', format: formatMs },
  open: { label: 'open', format: formatMs },
  close: { label: 'close', format: formatMs },
  throughput: { label: '', format: (bytes: number) => `${formatMb(bytes)}/s` },
  recovery: { label: 'caught up in', format: formatMs },
  memory: { label: 'anonymous memory', format: formatMb },
  heap: { label: 'heap and engine', format: formatMb },
  backlog: { label: 'backlog', format: formatNumber },
  cpu: { label: 'CPU', format: (share: number) => `${formatNumber(share * 100)}%` },
  jobCpu: { label: 'CPU a job', format: formatMs },
  messageCpu: { label: 'CPU a message', format: formatMs },
  written: { label: 'written', format: (bytes: number) => `${formatNumber(bytes / 1e9)} GB a day` },
  folder: { label: 'folder', format: formatMb },
  metrics: { label: 'metrics', format: (bytes: number) => `${formatNumber(bytes / 1e3)} kB` },
  messageSize: { label: 'size', format: (bytes: number) => `${formatNumber(bytes)} B` },
} as const;

export type Metric = keyof typeof METRICS;
/** Times are in milliseconds and sizes in bytes. */
export type Figures = Partial<Record<Metric, number>>;

export function formatFigure(metric: Metric, value: number): string {
  return `${METRICS[metric].label} ${METRICS[metric].format(value)}`.trim();
}

export async function rateOf(count: number, work: () => unknown): Promise<Figures> {
  const startedAt = performance.now();
  await work();
  return { perSecond: (count * 1000) / (performance.now() - startedAt) };
}

export function percentilesOf(samplesMs: Iterable<number>): Figures {
  const nanoseconds = createHistogram();
  for (const ms of samplesMs) nanoseconds.record(Math.max(1, Math.round(ms * 1e6)));
  const at = (percent: number): number => nanoseconds.percentile(percent) / 1e6;
  return { p50: at(50), p99: at(99), p999: at(99.9), max: at(100) };
}

/** The engines that this process's main thread has started. */
function enginePids(): string[] {
  const children = readFileSync(`/proc/self/task/${process.pid}/children`, 'utf8').match(/\d+/g) ?? [];
  return children.filter((pid) => readFileSync(`/proc/${pid}/comm`, 'utf8').startsWith('spillway-engine'));
}

function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

function anonymousBytesOf(pid: string): number {
  return Number(/RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1] ?? 0) * 1024;
}

/** Of this process and its engine. Leaves out mapped files, which the kernel can take back. */
export function anonymousBytes(): number {
  return sum(['self', ...enginePids()].map(anonymousBytesOf));
}

/** This thread's heap, and all of the engine's anonymous memory, since its heap cannot be read from here. */
export function heapBytes(): number {
  globalThis.gc?.();
  return process.memoryUsage().heapUsed + sum(enginePids().map(anonymousBytesOf));
}

/** Of this process, its engine and `otherPids`. */
export function cpuMs(otherPids: readonly number[] = []): number {
  const { user, system } = process.cpuUsage();
  const threads = [...enginePids(), ...otherPids].flatMap((pid) =>
    readdirSync(`/proc/${pid}/task`).map((id) => `/proc/${pid}/task/${id}`),
  );
  const othersNs = sum(threads.map((thread) => Number.parseInt(readFileSync(`${thread}/schedstat`, 'utf8'), 10)));
  return (user + system) / 1000 + othersNs / 1e6;
}

/** What this process, its engine and `otherPids` have given the kernel to write to a disk, in whole pages. */
export function writtenBytes(otherPids: readonly number[]): number {
  const counters = ['self', ...enginePids(), ...otherPids].map((pid) => readFileSync(`/proc/${pid}/io`, 'utf8'));
  return sum(counters.map((text) => Number(/^write_bytes: (\d+)/m.exec(text)?.[1])));
}
