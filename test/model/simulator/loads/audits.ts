/** At the end, each message has been delivered, or has left in a way that the docs allow, and has been counted. */
import type { QueueStats } from 'spillway';
import type { App } from '../app.js';
import type { Book, Message } from '../book.js';
import type { Load, Simulation } from '../simulation.js';

export function audits(simulation: Simulation): Load {
  const heardOf = new Set<string>();
  return {
    opened(app) {
      app.store.on('dead', ({ id }) => heardOf.add(id));
    },
    async audit(app) {
      const dead = new Set<Message>();
      for (const book of simulation.books) for (const message of await audit(app, book)) dead.add(message);
      const unheard = simulation.isCalm(0) && [...dead].find(({ id }) => !heardOf.has(id as string));
      simulation.check(!unheard, () => `${unheard} became a dead letter without an event.`);
      const wasStored = (message: Message): boolean =>
        dead.has(message) ||
        (message.firstSeenAtMs > (simulation.powerCutsAtMs.at(-1) ?? 0) && message.firstSeenAtMs < Infinity);
      for (const message of simulation.books.flatMap(({ messages }) => messages)) {
        if (dead.has(message) || mayBeDelivered(message) || message.mayBeDropped) continue;
        if (message.isSurelyStored) checkAbsorbed(message);
        const stored = message.twins.length === 0 && message.chain.find(wasStored);
        simulation.check(!stored, () => `${message} is lost, though ${stored} of the same push was stored.`);
      }
    },
  };
}

/** At any time, each message that was pushed is in one place. */
export function checkTotals(book: Book, { waiting, delayed, active, dead, totals }: QueueStats): void {
  const places = {
    waiting,
    delayed,
    active,
    dead,
    delivered: totals.delivered,
    dropped: totals.dropped,
    deduplicated: totals.deduplicated,
  };
  const counts = Object.values(places);
  const isRight = counts.every((count) => count >= 0) && counts.reduce((sum, count) => sum + count) === totals.pushed;
  book.simulation.check(
    isRight,
    () => `${book.name} has had ${totals.pushed} pushes, and counts ${JSON.stringify(places)}.`,
  );
}

function mayBeDelivered({ runs, arrivalsAtMs }: Message): boolean {
  return arrivalsAtMs.length > 0 || runs.some((run) => run.mayBeDone);
}

/** Only a message with the same key can stand for it. Without `dedupeMs`, one of them starts after its push. */
function checkAbsorbed(message: Message): void {
  const { simulation } = message.book;
  const { twins, beganAtMs } = message;
  simulation.check(twins.length > 0, () => `${message} is lost.`);
  const mayNotRun = (twin: Message): boolean =>
    twin.options.dedupeMs !== undefined || twin.mayBeDropped || twin.mayBeDead || !twin.isSurelyStored;
  const startsLater = (twin: Message): boolean =>
    twin.runs.some((run) => run.startedAtMs > beganAtMs) || twin.arrivalsAtMs.some((atMs) => atMs > beganAtMs);
  const isAnswered =
    [message, ...twins].some((twin) => mayNotRun(twin) || startsLater(twin)) || simulation.deaths.since(beganAtMs);
  simulation.check(isAnswered, () => `${message} was discarded, and nothing with its key ran after its push.`);
}

/** Returns the dead letters. */
async function audit(app: App, book: Book): Promise<Message[]> {
  const { simulation, messages } = book;
  const queue = app.queue(book);
  await app.ask(`${book.name} is empty`, () => queue.onEmpty());
  const letters = await app.ask(`dead letters of ${book.name}`, () => queue.deadLetters({ limit: 10_000 }));
  const stats = await app.ask(`stats ${book.name}`, () => queue.stats());
  const dead = letters.map((letter) => {
    const message = messages.find(({ value }) => value.number === letter.data.number) as Message;
    const hasKilled =
      letter.error.name === 'ConsumerDied' &&
      (simulation.unseenStarts.since(message.beganAtMs) || message.runs.some((run) => !run.isSure));
    simulation.reach(hasKilled ? 'a dead letter by deaths' : 'a dead letter');
    simulation.check(
      message.mayBeDead || hasKilled,
      () => `${message} is a dead letter for no reason: ${letter.error.message}`,
    );
    simulation.check(!message.isCancelled, () => `${message} was cancelled, and is a dead letter.`);
    return message;
  });
  checkTotals(book, stats);
  const count = (selects: (message: Message) => unknown): number => messages.filter(selects).length;
  const checkCount = (name: string, counted: number, min: number, max: number): void =>
    simulation.check(
      counted >= min && counted <= max,
      () => `${book.name} counts ${counted} ${name}, and not ${min} to ${max}.`,
    );
  const { pushed, delivered, dropped, deduplicated } = stats.totals;
  checkCount('dead', stats.dead, new Set(dead).size, new Set(dead).size);
  checkCount(
    'pushed',
    pushed,
    count((message) => message.isSurelyStored),
    messages.length,
  );
  const isSurelyDelivered = (message: Message): boolean =>
    message.isSurelyStored && !message.mayBeDropped && message.twins.length === 0 && !dead.includes(message);
  checkCount(
    'delivered',
    delivered,
    count((message) => isSurelyDelivered(message) && mayBeDelivered(message)),
    // A push that was killed halfway can come to light after a tap has passed it.
    count((message) => mayBeDelivered(message) || message.returnedAtMs === Infinity),
  );
  checkCount(
    'dropped',
    dropped,
    count((message) => message.isCancelled),
    count((message) => message.mayBeDropped),
  );
  checkCount(
    'deduplicated',
    deduplicated,
    0,
    count((message) => message.twins.length > 0),
  );
  return dead;
}
