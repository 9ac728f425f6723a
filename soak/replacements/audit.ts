/** Holds the Redis list against the journals. No instance is killed, so everything has to happen exactly once. */
import { auditMessages, END_STATES } from '../audit.js';
import type { Plan } from '../journal.js';
import type { Arrival, Fact } from './facts.js';

type Of<Is> = Extract<Fact, { is: Is }>;
type Counts = Record<string, number>;

export interface Findings {
  /** Each must be 0. */
  faults: Counts;
  /** Each must be above 0 in a long run, or that has shown nothing about it. */
  'handed over': Counts;
  work: Counts;
  troubles: string[];
}

/** The attempts with which a job's handler is called. */
const ATTEMPTS: Record<Plan, number[]> = { plain: [1], flaky: [1, 2], doomed: [1], parked: [] };
/** Clocks are read in whole milliseconds. */
const CLOCK_STEP_MS = 1;

export function audit(facts: readonly Fact[], arrived: readonly Arrival[]): Findings {
  const all = <Is extends Fact['is']>(is: Is): Of<Is>[] => facts.filter((fact): fact is Of<Is> => fact.is === is);
  const ids = new Map([...all('pushed'), ...all('added')].map(({ key, id }) => [key, id]));
  const runs = all('ran').sort((a, b) => a.at - b.at);
  const closes = all('closed');
  // Order is promised among the messages of one instance, and not between instances.
  const { accepted, lost, repeated, reordered } = auditMessages(
    new Map(all('pushed').map(({ key }) => [key, Infinity])),
    arrived.map(({ key }) => ({ key, beganAt: 0 })),
  );
  const met = [...arrived, ...all('left'), ...runs.map(({ id, chore }) => ({ id, key: chore.key }))];
  const pushers = new Map(all('added').map(({ key, by }) => [key, by]));
  const elsewhere = runs.filter(({ chore, by }) => pushers.get(chore.key) !== by);
  const readers = groupBy(all('readPart'), ({ name }) => name);
  return {
    work: {
      messages: accepted,
      jobs: pushers.size,
      'pushes refused': closes.reduce((sum, { refused }) => sum + refused, 0),
      'ms for the longest close': Math.max(0, ...closes.map(({ tookMs }) => tookMs)),
    },
    'handed over': {
      backlogs: closes.filter(({ handedOff }) => handedOff > 0).length,
      messages: closes.reduce((sum, { handedOff }) => sum + handedOff, 0),
      'messages in doubt': countInDoubt(all('sent'), arrived),
      'half-taken parts': [...readers.values()].filter((reads) => reads.some(({ by }) => by !== reads[0].by)).length,
      'runs of jobs': elsewhere.length,
      'runs in groups': elsewhere.filter(({ chore }) => chore.group).length,
      'dead letters': all('left').filter(({ state }) => state === 'dead').length,
    },
    faults: {
      'messages lost': lost,
      'messages repeated': repeated,
      'messages reordered': reordered,
      'ids changed': met.filter(({ key, id }) => ids.get(key) !== id).length,
      ...auditJobs(all('added'), runs, all('left')),
      'jobs early': runs.filter(({ startedMs, chore }) => startedMs + CLOCK_STEP_MS < chore.notBeforeMs).length,
      'groups out of order': countOutOfOrder(runs),
    },
    troubles: all('trouble').map(({ text }) => text),
  };
}

function groupBy<Item>(items: readonly Item[], keyOf: (item: Item) => string): Map<string, Item[]> {
  const groups = new Map<string, Item[]>();
  for (const item of items) {
    const group = groups.get(keyOf(item)) ?? [];
    groups.set(keyOf(item), group);
    group.push(item);
  }
  return groups;
}

/** Those that had arrived, and that another instance then sent again. */
function countInDoubt(sends: readonly Of<'sent'>[], arrived: readonly Arrival[]): number {
  const arrivals = new Map(arrived.toReversed().map((arrival) => [arrival.key, arrival]));
  const keys = sends.flatMap(({ by, times }) =>
    times.flatMap(([key, at]) => {
      const arrival = arrivals.get(key);
      return arrival && arrival.sentBy !== by && arrival.sentAt < at ? key : [];
    }),
  );
  return new Set(keys).size;
}

function auditJobs(added: readonly Of<'added'>[], runs: readonly Of<'ran'>[], left: readonly Of<'left'>[]): Counts {
  const [runsOf, leftOf] = [groupBy(runs, ({ chore }) => chore.key), groupBy(left, ({ key }) => key)];
  const counts = { 'jobs lost': 0, 'jobs repeated': 0, 'jobs misplaced': 0 };
  for (const { key, plan } of added) {
    const attempts = (runsOf.get(key) ?? []).map(({ attempt }) => attempt);
    const states = (leftOf.get(key) ?? []).map(({ state }) => state);
    const endStates = END_STATES[plan] === 'finished' ? [] : [END_STATES[plan]];
    if (attempts.length > ATTEMPTS[plan].length || states.length > 1) counts['jobs repeated']++;
    else if (attempts.length + states.length < ATTEMPTS[plan].length + endStates.length) counts['jobs lost']++;
    else if (`${attempts} ${states}` !== `${ATTEMPTS[plan]} ${endStates}`) counts['jobs misplaced']++;
  }
  return counts;
}

/** Runs that began before the one before them in their group had ended, or after that of a later job. */
function countOutOfOrder(runs: readonly Of<'ran'>[]): number {
  const numberOf = ({ chore }: Of<'ran'>): number => Number(chore.key.split(':')[1]);
  const groups = groupBy(
    runs.filter(({ chore }) => chore.group),
    ({ chore }) => chore.group as string,
  );
  return [...groups.values()].flatMap((group) =>
    group.slice(1).filter((run, before) => run.at < group[before].endedAt || numberOf(run) < numberOf(group[before])),
  ).length;
}
