import { type Figures, formatNumber, METRICS, type Metric } from './figures.js';

export interface Verdict {
  target: string;
  actual: string;
  isMet: boolean;
}

/** Judges a contender's figures, beside those of its row's first contender. */
export type Target = (own: Required<Figures>, first: Required<Figures>) => Verdict;

const times = (ratio: number): string => `${formatNumber(ratio)}×`;

/** On a peer: Spillway, the first contender, is at least this many times as fast. */
export function beatenBy(ratio: number): Target {
  return (own, first) => {
    const actual = first.perSecond / own.perSecond;
    return { target: `Spillway ≥ ${times(ratio)} this`, actual: times(actual), isMet: actual >= ratio };
  };
}

/** On a peer: Spillway's p99 is under this share of the peer's median. */
export function medianAboveP99(share: number): Target {
  return (own, first) => {
    const actual = first.p99 / own.p50;
    return { target: `Spillway's p99 < ${times(share)} this median`, actual: times(actual), isMet: actual < share };
  };
}

export function keeps(share: number): Target {
  return (own, first) => {
    const actual = own.perSecond / first.perSecond;
    return { target: `≥ ${times(share)} the first`, actual: times(actual), isMet: actual >= share };
  };
}

export function within(metric: Metric, ratio: number): Target {
  return (own, first) => {
    const actual = own[metric] / first[metric];
    const target = `${METRICS[metric].label} ≤ ${times(ratio)} the first`;
    return { target, actual: times(actual), isMet: actual <= ratio };
  };
}

/** On a peer: Spillway's figure is at most this share of the peer's. */
export function firstWithin(metric: Metric, share: number): Target {
  return (own, first) => {
    const actual = first[metric] / own[metric];
    const target = `Spillway's ${METRICS[metric].label} ≤ ${times(share)} this`;
    return { target, actual: times(actual), isMet: actual <= share };
  };
}

export function under(metric: Metric, limit: number): Target {
  const { label, format } = METRICS[metric];
  return (own) => ({ target: `${label} < ${format(limit)}`, actual: format(own[metric]), isMet: own[metric] < limit });
}

export function addsUnder(metric: Metric, limit: number): Target {
  return (own, first) => {
    const added = own[metric] - first[metric];
    const { label, format } = METRICS[metric];
    return { target: `${label} < the first + ${format(limit)}`, actual: format(added), isMet: added < limit };
  };
}
