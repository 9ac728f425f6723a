/** The calls that change or show what a queue holds. */
import type { App } from '../app.js';
import type { Book, Message } from '../book.js';
import type { Load, Simulation } from '../simulation.js';
import { checkTotals } from './audits.js';

export function operator(simulation: Simulation): Load {
  const { random, books } = simulation;
  const isRunning = (message: Message): boolean => message.runs.some((run) => run.isOpen);

  const onMessage: Record<string, (app: App, message: Message, id: string) => Promise<void>> = {
    async cancel(app, message, id) {
      message.cancelAskedAtMs = Math.min(message.cancelAskedAtMs, simulation.now());
      if (await app.ask(`cancel ${message}`, () => app.queue(message.book).cancel(id))) message.isCancelled = true;
    },
    async bury(app, message, id) {
      const askedAtMs = simulation.now();
      message.mayBeDead = true;
      if (await app.ask(`bury ${message}`, () => app.queue(message.book).bury([id]))) message.buriedAtMs = askedAtMs;
    },
    async promote(app, message, id) {
      message.mayHaveMoved = true;
      await app.ask(`promote ${message}`, () => app.queue(message.book).promote(id));
    },
    async get(app, message, id) {
      const { isCancelled } = message;
      const run = message.runs.find(({ isOpen }) => isOpen);
      const stored = await app.ask(`get ${message}`, () => app.queue(message.book).get(id));
      const mayHaveLeft = message.firstSeenAtMs < Infinity || message.mayBeDropped || message.twins.length > 0;
      const mayBeMissing = mayHaveLeft || message.mayBeLost || simulation.diskTrouble.since(message.beganAtMs);
      simulation.check(
        stored ? stored.data.number === message.value.number && !isCancelled : mayBeMissing,
        () => `get of ${message} gives ${stored?.state} #${stored?.data.number}.`,
      );
      if (!run?.isOpen || message.cancelAskedAtMs < Infinity || simulation.diskTrouble.since(message.beganAtMs)) return;
      simulation.check(stored?.state === 'active', () => `${message} is running, and get calls it ${stored?.state}.`);
    },
  };

  const resume = (app: App, book: Book): Promise<void> =>
    book.resumes.during(() => app.ask(`resume ${book.name}`, () => app.queue(book).resume()));

  const onQueue: Record<string, (app: App, book: Book) => Promise<unknown>> = {
    async pause(app, book) {
      const askedAtMs = simulation.now();
      await app.ask(`pause ${book.name}`, () => app.queue(book).pause());
      book.pausedAtMs = askedAtMs;
      await app.sleep(random.scale(1, 1000));
      await resume(app, book);
    },
    purge(app, book) {
      const state = random.pick(['waiting', 'delayed', 'dead'] as const);
      return book.purges.during(() =>
        app.ask(`purge ${state} of ${book.name}`, () => app.queue(book).purge({ state })),
      );
    },
    retryDead: (app, book) =>
      book.revivals.during(() => app.ask(`retryDead ${book.name}`, () => app.queue(book).retryDead())),
    promoteDelayed: (app, book) =>
      book.promotions.during(() => app.ask(`promoteDelayed ${book.name}`, () => app.queue(book).promoteDelayed())),
    stats: async (app, book) => checkTotals(book, await app.ask(`stats ${book.name}`, () => app.queue(book).stats())),
  };

  const pickMessage = (): Message | undefined => {
    const messages = random.pick(books).messages.filter(({ returnedAtMs }) => returnedAtMs < Infinity);
    return (random.chance(0.5) && random.pick(messages.filter(isRunning))) || random.pick(messages.slice(-8));
  };

  return {
    actions: [
      ...Object.entries(onMessage)
        .filter(([name]) => simulation.has(name, 0.4))
        .map(([name, call]) => (app: App) => {
          const message = pickMessage();
          return message && simulation.uses(name, 1, 1) && call(app, message, message.id as string);
        }),
      ...Object.entries(onQueue)
        .filter(([name]) => simulation.has(name, 0.25))
        .map(
          ([name, call]) =>
            (app: App) =>
              simulation.uses(name, 0.4, 1) && call(app, random.pick(books)),
        ),
    ],
    async release(app) {
      for (const book of books) await resume(app, book);
    },
  };
}
