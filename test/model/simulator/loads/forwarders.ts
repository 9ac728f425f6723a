/** Queues that every app offers to forward, to a broker that takes each batch once and to one that may get it twice. */
import type { Forwarder, SendContext, Message as Sent } from 'spillway';
import type { App } from '../app.js';
import { Book, type Message, type Value } from '../book.js';
import type { Load, Simulation } from '../simulation.js';

const TIMEOUT_MS = 1000;
const SLOW_MESSAGE_MS = 90;
/** After five dead letters in a row, a refused message is kept until another is delivered, and there may be none. */
const REFUSALS_MAX = 30;

export function forwarders(simulation: Simulation): Load {
  const kinds = simulation.has('forwarding', 0.4) ? simulation.random.pick([[true], [false], [true, false]]) : [];
  const brokers = kinds.map((isOnceOnly) => new Broker(simulation, isOnceOnly));
  return {
    opened(app) {
      for (const broker of brokers) broker.forward(app);
    },
    actions: brokers.map((broker) => (app) => broker.interrupt(app)),
  };
}

class Broker {
  readonly #simulation: Simulation;
  readonly #book: Book;
  readonly #isOnceOnly: boolean;
  /** For each epoch, the number of the last batch that was applied. */
  readonly #applied = new Map<string, number>();
  /** When a forwarder was told that a message had arrived. */
  readonly #confirmedAtMs = new Map<Message, number>();
  readonly #refusalCounts = new Map<Message, number>();
  /** Those that are not being paused or replaced. */
  readonly #forwarders = new Map<App, Forwarder>();
  #sending: { app: App; signal: AbortSignal } | undefined;
  #downUntilMs = 0;
  #slowUntilMs = 0;

  constructor(simulation: Simulation, isOnceOnly: boolean) {
    this.#simulation = simulation;
    this.#isOnceOnly = isOnceOnly;
    this.#book = new Book(simulation, isOnceOnly ? 'once' : 'atLeastOnce');
    this.#book.isForwarded = true;
  }

  forward(app: App): void {
    const { random } = this.#simulation;
    const options = { batchSize: random.pick([1, 4, 1000]), lingerMs: random.pick([0, 0, 20]), timeoutMs: TIMEOUT_MS };
    const send = async (sent: readonly Sent<Value>[], context: SendContext): Promise<void> => {
      app.checkAlive();
      const other = this.#sending;
      const isAlone = !other || other.app.process.isDead || other.signal.aborted;
      this.#simulation.check(isAlone, () => `${this.#book.name} has two sends at once.`);
      this.#simulation.check(
        sent.length <= options.batchSize || context.inDoubt,
        () => `A batch has ${sent.length} messages.`,
      );
      const own = { app, signal: context.signal };
      this.#sending = own;
      try {
        await this.#send(
          app,
          sent.map((each) => this.#book.recognize(each)),
          context,
        );
      } finally {
        if (this.#sending === own) this.#sending = undefined;
      }
    };
    this.#forwarders.set(app, app.queue(this.#book).forward({ send, onceOnly: this.#isOnceOnly }, options));
  }

  /** Takes the broker away or slows its link, or pauses or replaces the app's forwarder. */
  async interrupt(app: App): Promise<void> {
    const simulation = this.#simulation;
    const { random } = simulation;
    if (simulation.uses('broker outages', 0.2)) this.#downUntilMs = simulation.now() + random.scale(10, 2000);
    if (simulation.uses('slow links', 0.2, 0.3)) this.#slowUntilMs = simulation.now() + random.scale(100, 5000);
    const forwarder = this.#forwarders.get(app);
    if (forwarder && simulation.uses('pausing a forwarder', 0.3, 0.3)) {
      this.#forwarders.delete(app);
      app.log(`pauses its forwarder of ${this.#book.name}`);
      forwarder.pause();
      await app.ask('a pause', () => app.sleep(random.scale(1, 500)));
      forwarder.resume();
      this.#forwarders.set(app, forwarder);
    } else if (forwarder && simulation.uses('closing a forwarder', 0.3, 0.3)) {
      this.#forwarders.delete(app);
      await app.ask(`close forwarder of ${this.#book.name}`, () =>
        forwarder.close({ timeoutMs: random.pick([0, 10, 1000]) }),
      );
      if (app.isOpen) this.forward(app);
    }
  }

  async #send(app: App, batch: Message[], context: SendContext): Promise<void> {
    const simulation = this.#simulation;
    const { random } = simulation;
    const { BlockedError, RejectedError, UnreachableError } = app.library;
    const idsOf = (messages: Message[]): string[] => messages.map(({ id }) => id as string);
    const happens = (what: string, share: number): boolean => simulation.isFaulty && simulation.uses(what, share, 0.4);
    let messages = batch;
    app.log(`sends ${messages.join(', ')} as ${context.batch.epoch.slice(0, 4)}/${context.batch.number}`);
    for (const message of messages) this.#checkNotConfirmed(message);
    if (simulation.now() < this.#downUntilMs) {
      throw new (random.pick([BlockedError, UnreachableError]))('The broker is away.', {
        nothingSent: random.chance(0.5),
      });
    }
    const poison = messages.filter(
      (message) =>
        message.value.number % 10 === 3 && simulation.uses('refused messages', 1, 0.3) && this.#refuses(message),
    );
    if (poison.length > 0 && !this.#hasApplied(context)) {
      for (const message of poison) message.mayBeDead = true;
      throw new RejectedError(this.#isOnceOnly || random.chance(0.5) ? idsOf(poison) : []);
    }
    if (!context.inDoubt && happens('retryLater', 0.1)) {
      const aside = random.pick(messages);
      app.log(`${aside} steps aside`);
      aside.mayHaveMoved = true;
      aside.mayBeDead ||= aside.options.attempts !== undefined;
      messages = messages.filter((message) => message !== aside);
      await context.retryLater(idsOf([aside]), { delayMs: 50 });
      app.checkAlive();
    }
    const isCutShort = !this.#isOnceOnly && happens('partly sent batches', 0.1);
    if (isCutShort) messages = messages.slice(0, random.integer(0, messages.length - 1));
    // A request that is cut off before its end has no effect.
    for (let crossed = 0; crossed < messages.length && simulation.now() < this.#slowUntilMs; crossed++) {
      await app.sleep(SLOW_MESSAGE_MS);
      if (context.signal.aborted) throw new UnreachableError('The link is slow.');
    }
    // The request is on its way, whatever becomes of its sender.
    const travelMs = random.scale(0.1, 20);
    simulation.machine.after(travelMs, () => this.#apply(messages, context));
    await app.sleep(travelMs + random.scale(0.1, 20));
    if (happens('lost broker replies', 0.15)) {
      app.log('the reply is lost');
      if (random.chance(0.3) && !context.signal.aborted)
        await new Promise((resolve) => context.signal.addEventListener('abort', resolve));
      throw new UnreachableError('The reply was lost.');
    }
    if (!context.signal.aborted) for (const message of messages) this.#confirmedAtMs.set(message, simulation.now());
    if (isCutShort) throw new UnreachableError('The connection was cut.', { delivered: idsOf(messages) });
  }

  #refuses(message: Message): boolean {
    const count = (this.#refusalCounts.get(message) ?? 0) + 1;
    this.#refusalCounts.set(message, count);
    message.mayHaveMoved ||= count > REFUSALS_MAX;
    return count <= REFUSALS_MAX;
  }

  #hasApplied({ batch }: SendContext): boolean {
    return this.#isOnceOnly && batch.number <= (this.#applied.get(batch.epoch) ?? -1);
  }

  /** It may come again only if its forwarder ended before the next commit. */
  #checkNotConfirmed(message: Message): void {
    const simulation = this.#simulation;
    const atMs = this.#confirmedAtMs.get(message);
    const isRepeat = atMs !== undefined && !simulation.deaths.since(atMs) && !message.mayBeRevived;
    simulation.check(!isRepeat, () => `${message} is sent again after it was confirmed.`);
  }

  #apply(messages: Message[], context: SendContext): void {
    const simulation = this.#simulation;
    if (this.#hasApplied(context)) {
      simulation.reach('a repeated batch is skipped');
      return;
    }
    this.#applied.set(context.batch.epoch, context.batch.number);
    for (const message of messages) {
      simulation.machine.log(`the broker gets ${message}`);
      const isRepeat = message.arrivalsAtMs.length > 0;
      simulation.reach(isRepeat ? 'a message arrives twice' : `a message arrives from ${this.#book.name}`);
      simulation.check(!isRepeat || !this.#isOnceOnly || message.mayBeRevived, () => `${message} arrives twice.`);
      if (!isRepeat) this.#checkOrder(message);
      message.arrivalsAtMs.push(simulation.now());
    }
  }

  #checkOrder(message: Message): void {
    this.#book.checkGroupOrder(message);
    const isAhead = (other: Message): boolean =>
      other.arrivalsAtMs.length > 0 && other.priority >= message.priority && message.precedes(other);
    // Nothing waits for the outcome of a message that was cancelled on its way.
    const later = message.keepsItsPlace && message.cancelAskedAtMs === Infinity && this.#book.messages.find(isAhead);
    this.#simulation.check(
      !later,
      () => `${message} arrives after ${later}, which was pushed later and is no more urgent.`,
    );
  }
}
