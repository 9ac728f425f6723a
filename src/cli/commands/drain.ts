import { setTimeout as sleep } from 'node:timers/promises';
import { awaitedCountOf } from '../../base/family.js';
import type { Place } from '../../handoff/place.js';
import { placeAt } from '../../handoff/place-at.js';
import type { Forwarder, ForwardOptions, Queue, QueueStats, Store, StoreStats } from '../../index.js';
import { type Arguments, type Command, CommandError, Exit } from '../command.js';
import { Intake, MAX_BYTES_FLAG } from '../intake.js';
import { note, report, stopSignal } from '../output.js';
import { existingPlace, leftIn } from '../place.js';
import { Progress } from '../progress.js';
import { ROUTE_FLAGS, type Route, routesOf } from '../routes.js';
import { knownQueue, NAMES_SHOWN, statsWith, withStore } from '../store.js';
import { depthOf, heldBy, troubleOf } from '../summary.js';
import { count, counted } from '../text.js';

const POLL_MS = 100;
const FOLLOW_POLL_MS = 500;
/** How long the batch in flight may take to be confirmed, so that stopping repeats nothing. */
const CLOSE_MS = 5000;

export const drain: Command = {
  operands: 'PATH [QUEUE]',
  about: `Send messages on to a broker
Exits with 3 if any remain in the queue, also delayed or dead ones. It is safe to stop and run again.

  spillway drain ./outbox emails --to redis://127.0.0.1:6379 --rpush emails

With --handoff it also sends the backlogs in that place, and at its end hands over all that is left in PATH.
It then exits with 3 if any message remains, of whatever queue.`,
  flags: {
    ...ROUTE_FLAGS,
    'max-per-second N': 'A hard cap on the rate',
    'initial-per-second N': 'The rate at the start, which doubles each second (default 2000)',
    'max-remote-depth N': "Hold back while the broker's queue is this long",
    'promote-delayed': 'Send delayed messages now, ahead of their time',
    'give-up-ms N': 'Stop once the destination or the place has failed for this long (default 15000)',
    follow: 'Keep forwarding, through outages, until SIGTERM or SIGINT',
    'handoff PLACE': 'Take backlogs in from this folder or s3://bucket/prefix, and hand the rest back',
    ...MAX_BYTES_FLAG,
    create: 'With --follow or --handoff: make the store if there is none',
  },
  async run(args) {
    const follows = args.has('follow');
    if (follows) args.forbid(['give-up-ms', 'promote-delayed'], 'does not go with --follow');
    const placeName = args.text('handoff');
    if (placeName === undefined) args.forbid(['max-bytes'], 'goes with --handoff');
    if (placeName === undefined && !follows) args.forbid(['create'], 'goes with --follow or --handoff');
    const maxBytes = args.integer('max-bytes', 1024);
    const giveUpMs = args.integer('give-up-ms', 0) ?? 15_000;
    const limits = limitsOf(args);
    const routes = await routesOf(args);
    // A sidecar may be the first to use the place.
    const handoff = placeName === undefined ? undefined : (follows ? placeAt : existingPlace)(placeName);
    // Before the store opens, since it takes backlogs in from then on.
    const early = handoff && stopSignal();
    const work = async (store: Store): Promise<Exit> => {
      const names = routes.map(({ queue }) => queue);
      if (handoff) for (const name of names) store.queue(name);
      const before = await statsWith(store, names);
      if (!follows) for (const { queue } of routes) checkDrainable(queue, knownQueue(before, queue));
      const stop = early ?? stopSignal();
      const promote = async (): Promise<void> => {
        for (const name of args.has('promote-delayed') ? names : []) await store.queue(name).promoteDelayed();
      };
      await promote();
      for (const { queue } of routes) store.queue(queue);
      const start = await store.stats();
      const flows = routes.map((route) => new Flow(store, route, limits, start));
      const intake = handoff && !follows ? new Intake(store, giveUpMs, promote) : undefined;
      try {
        if (follows) note(`Forwarding ${names.join(', ')} until stopped.`);
        await watch(store, flows, stop, follows ? undefined : giveUpMs, intake);
      } finally {
        await Promise.all(flows.map(({ forwarder }) => forwarder.close({ timeoutMs: CLOSE_MS })));
      }
      const after = await store.stats();
      const sent = conclude(flows, after, before, handoff !== undefined);
      const { result, lines, isDone } = handoff ? await handBack(store, handoff, after, sent, intake) : sent;
      await report(args, result, lines);
      if (!follows && !handoff) noteOtherQueues(before, routes);
      return isDone || follows ? Exit.ok : Exit.unfinished;
    };
    return withStore(args, work, { handoff, maxBytes });
  },
};

type Conclusion = Readonly<{ result: object; lines: readonly string[]; isDone: boolean }>;

function limitsOf(args: Arguments): ForwardOptions {
  const limits = {
    maxPerSecond: args.integer('max-per-second', 1),
    initialPerSecond: args.integer('initial-per-second', 1),
    maxRemoteDepth: args.integer('max-remote-depth', 1),
  };
  return Object.fromEntries(Object.entries(limits).filter(([, value]) => value !== undefined));
}

function checkDrainable(name: string, { forwarder, paused }: QueueStats): void {
  if (paused) throw new CommandError('ERR_PAUSED', `${name} is paused. Run spillway resume first.`);
  if (!forwarder) return;
  const remedy = 'Stop that first, or add --follow to stand by.';
  throw new CommandError('ERR_QUEUE_MODE', `Another process forwards ${name}, and is ${forwarder.state}. ${remedy}`);
}

/** One queue on its way out. */
class Flow {
  readonly name: string;
  readonly forwarder: Forwarder;
  /** As last seen. */
  stats: QueueStats;
  /** Why nothing is moving. */
  trouble: string | undefined;
  readonly #queue: Queue;
  readonly #sendsEarly: boolean;
  readonly #deliveredBefore: number;
  #troubledSinceMs = Infinity;

  constructor(store: Store, { queue, destination, options }: Route, limits: ForwardOptions, { queues }: StoreStats) {
    this.name = queue;
    this.stats = queues[queue];
    this.#sendsEarly = destination.sendEarly === true;
    this.#deliveredBefore = this.stats.totals.delivered;
    this.#queue = store.queue(queue);
    this.forwarder = this.#queue.forward(destination, { ...options, ...limits });
  }

  get delivered(): number {
    return this.stats.totals.delivered - this.#deliveredBefore;
  }

  /** What the forwarder can send now. */
  get left(): number {
    return depthOf(this.stats) + (this.#sendsEarly ? this.stats.delayed : 0);
  }

  get troubledForMs(): number {
    return performance.now() - this.#troubledSinceMs;
  }

  async update({ queues }: StoreStats, mayGiveUp: boolean): Promise<void> {
    const stats = queues[this.name];
    let trouble = stats.paused ? 'paused' : troubleOf(stats);
    const isStill = stats.waiting > 0 && stats.active === 0 && stats.totals.delivered === this.stats.totals.delivered;
    if (!trouble && mayGiveUp && isStill && (await this.#isHeldByChildren()))
      trouble = 'held up by children that have yet to end';
    if (trouble !== this.trouble) note(`${this.name} is ${trouble ?? 'moving again'}`);
    if (!trouble || stats.totals.delivered > this.stats.totals.delivered) this.#troubledSinceMs = Infinity;
    else this.#troubledSinceMs = Math.min(this.#troubledSinceMs, performance.now());
    this.stats = stats;
    this.trouble = trouble;
  }

  /** Waiting parents are listed after all that can be sent. */
  async #isHeldByChildren(): Promise<boolean> {
    const [next] = await this.#queue.peek({ state: 'waiting', limit: 1 });
    return !!next?.children && awaitedCountOf(next.children) > 0;
  }
}

/** With no `giveUpMs`, only `stop` ends it. */
async function watch(
  store: Store,
  flows: Flow[],
  stop: AbortSignal,
  giveUpMs: number | undefined,
  intake: Intake | undefined,
): Promise<void> {
  const progress = new Progress();
  const total = (read: (flow: Flow) => number): number => flows.reduce((sum, flow) => sum + read(flow), 0);
  let conflict: Error | undefined;
  store.on('error', (error) => {
    if (error.code === 'ERR_QUEUE_MODE') conflict = error;
  });
  while (!stop.aborted) {
    await sleep(giveUpMs === undefined ? FOLLOW_POLL_MS : POLL_MS);
    if (conflict) throw new CommandError('ERR_QUEUE_MODE', 'Stop the consumer, then drain again.');
    // Asked first, so that the figures include all that it has taken in.
    const isResting = intake?.isResting ?? true;
    const stats = await store.stats().catch((error) => {
      // A sidecar outlasts a frozen owner.
      if (giveUpMs !== undefined || error.code !== 'ERR_OWNER_UNRESPONSIVE') throw error;
      note(error.message);
    });
    if (!stats) continue;
    for (const flow of flows) await flow.update(stats, giveUpMs !== undefined);
    progress.show(
      total((flow) => flow.delivered),
      total((flow) => flow.left),
      total((flow) => flow.stats.deliveredPerSecond),
    );
    if (giveUpMs === undefined || !flows.every((flow) => flow.left === 0 || flow.troubledForMs >= giveUpMs)) continue;
    if (!intake || flows.every((flow) => flow.left > 0) || (isResting && intake.isDone)) break;
    if (isResting) intake.start();
  }
  progress.clear();
}

function conclude(flows: Flow[], after: StoreStats, before: StoreStats, hasPlace: boolean): Conclusion {
  const lines: string[] = [];
  let remaining = 0;
  const results = flows.map((flow) => {
    const { name, trouble = null } = flow;
    flow.stats = after.queues[name];
    const { delayed, dead } = flow.stats;
    const waiting = depthOf(flow.stats);
    const dropped = flow.stats.dropped - (Object.hasOwn(before.queues, name) ? before.queues[name].dropped : 0);
    lines.push(
      `${name}: sent ${counted(flow.delivered, 'message')}${waiting + delayed + dead > 0 || hasPlace ? '.' : '; none remain.'}`,
    );
    if (waiting > 0) lines.push(`  ${count(waiting)} still waiting${trouble ? `; it is ${trouble}` : '.'}`);
    if (delayed > 0) lines.push(`  ${count(delayed)} delayed: wait, or add --promote-delayed.`);
    if (dead > 0)
      lines.push(
        `  ${count(dead)} dead: ${hasPlace ? 'after spillway take, ' : ''}spillway dead shows why, and retries them.`,
      );
    remaining += waiting + delayed + dead;
    return [name, { delivered: flow.delivered, waiting, delayed, dead, dropped, trouble }];
  });
  return { result: { remaining, queues: Object.fromEntries(results) }, lines, isDone: remaining === 0 };
}

/** Closes the store, and adds where the messages that were not sent are now. */
async function handBack(
  store: Store,
  place: Place,
  stats: StoreStats,
  sent: Conclusion,
  intake: Intake | undefined,
): Promise<Conclusion> {
  const held = Object.entries(stats.queues).filter(([, queue]) => heldBy(queue) > 0);
  const { handedOff = 0, remaining, handoffError } = await store.close();
  const inFolder = handedOff > 0 ? remaining : remaining + stats.messages.dead;
  if (handoffError) {
    for (const line of sent.lines) note(line);
    throw new CommandError('ERR_HANDOFF', `Keep ${store.path}, and run this again: the handover did not finish.`);
  }
  const left = await leftIn(place, intake?.isFull ? stats : undefined);
  const shown = held.slice(0, NAMES_SHOWN).map(([name, queue]) => `${count(heldBy(queue))} of ${name}`);
  const which = `${shown.join(', ')}${held.length > shown.length ? ', and more' : ''}`;
  return {
    result: { ...sent.result, remaining: inFolder + left.stats.messages, handedOff, handoff: left.stats },
    lines: [
      ...sent.lines,
      ...(handedOff > 0 ? [`Handed over ${counted(handedOff, 'message')}${which && `: ${which}`}.`] : []),
      ...(inFolder > 0 ? [`${store.path} keeps ${counted(inFolder, 'message')}, since another process uses it.`] : []),
      ...left.lines,
    ],
    isDone: inFolder === 0 && left.isEmpty,
  };
}

/** Whoever has just emptied a queue may be about to delete the folder. */
function noteOtherQueues({ queues }: StoreStats, routes: readonly Route[]): void {
  const held = Object.entries(queues)
    .filter(([name]) => !routes.some(({ queue }) => queue === name))
    .reduce((sum, [, queue]) => sum + heldBy(queue), 0);
  if (held > 0) note(`Other queues in this store hold ${counted(held, 'message')}: see spillway stats.`);
}
