/** Every kind of push, with every option, and the results of some. */
import type { PushOptions } from 'spillway';
import { type App, codeOf } from '../app.js';
import { type Book, Message, MOMENT_MS, type Value } from '../book.js';
import { stall } from '../faults.js';
import type { Load, Simulation } from '../simulation.js';

/** Longer than any simulation. */
export const KEEP_RESULTS_MS = 3_600_000;

export function pushes(simulation: Simulation): Load {
  const { random, books } = simulation;

  let nextNumber = 1;

  const newValue = (): Value => {
    // Those above half a lane go to side files.
    const isLarge = simulation.uses('large messages', 0.15, simulation.isShortOfRoom ? 0.8 : 0.2);
    const number = nextNumber++;
    return {
      number,
      padding: String(number % 10).repeat(isLarge ? random.scale(5000, 50_000) : random.integer(0, 200)),
    };
  };

  const newOptions = (): PushOptions => {
    const options: PushOptions = {};
    if (simulation.uses('priorities', 0.4)) options.priority = random.integer(-1, 1);
    if (simulation.uses('delays', 0.2)) options.delayMs = Math.ceil(random.scale(1, 2000));
    else if (simulation.uses('runAt', 0.1, 0.2)) options.runAt = simulation.machine.wallMs + random.integer(-50, 500);
    if (!options.runAt && simulation.uses('ttl', 0.3, 0.3))
      options.ttlMs = (options.delayMs ?? 0) + Math.ceil(random.scale(1, 2000));
    if (simulation.uses('groups', 0.6, 0.4)) options.group = `group ${random.integer(1, 2)}`;
    if (simulation.uses("a push's attempts", 0.2, 0.3)) options.attempts = random.integer(1, 4);
    if (simulation.uses('names and headers', 0.2))
      Object.assign(options, { name: 'name', headers: { key: nextNumber } });
    if (simulation.uses("a push's keepResultsMs", 0.4)) options.keepResultsMs = KEEP_RESULTS_MS;
    if (simulation.uses('dedupe keys', 0.4, 0.35)) {
      options.dedupeKey = `key ${random.integer(1, 2)}`;
      if (simulation.uses('replace', 0.5)) options.replace = true;
      if (simulation.uses('dedupeMs', 0.3, 0.3)) options.dedupeMs = random.integer(10, 500);
    }
    return options;
  };

  /** `call` returns the ids for each value and then each queue, or nothing if there was no room. */
  const push = (
    app: App,
    targets: Book[],
    count: number,
    options: PushOptions,
    call: (values: Value[]) => unknown,
  ): Message[] => {
    const values = Array.from({ length: count }, newValue);
    const chain = values.flatMap((value) => targets.map((book) => new Message(book, value, options, app)));
    for (const message of chain) {
      message.chain = chain;
      message.book.messages.push(message);
    }
    app.log(`pushes ${chain.join(', ')} ${JSON.stringify(options)}`);
    let ids: string[] = [];
    try {
      ids = [call(values) ?? []].flat(2) as string[];
    } catch (error) {
      app.checkAlive();
      const isAtLimit =
        simulation.options.maxBytes && ['ERR_STORE_FULL', 'ERR_MESSAGE_TOO_LARGE'].includes(codeOf(error));
      if (codeOf(error) !== 'ERR_RING_FULL' && !isAtLimit && !app.expects(error)) throw error;
    }
    app.checkAlive();
    if (ids.length === 0) {
      app.log(`${chain[0]} is refused`);
      simulation.reach('a refused push');
      for (const book of targets) book.messages = book.messages.filter((message) => message.chain !== chain);
      return [];
    }
    for (const [index, message] of chain.entries()) {
      simulation.check((message.id ?? ids[index]) === ids[index], () => `${message} has two ids.`);
      message.id = ids[index];
      message.returnedAtMs = simulation.now();
    }
    return chain;
  };

  const pushOne = (app: App): unknown => {
    const book = random.pick(books);
    const options = newOptions();
    const method = random.pick(['push', 'push', 'tryPush'] as const);
    const [message] = push(app, [book], 1, options, ([value]) => app.queue(book)[method](value, options));
    return message && simulation.uses('results', 0.3) && askResult(simulation, app, message);
  };

  const pushMany = (app: App): unknown => {
    const { dedupeKey: _key, replace: _replace, dedupeMs: _ms, ...options } = newOptions();
    const book = random.pick(books);
    const count = Math.floor(random.scale(2, simulation.has('floods', 0.2) ? 60 : 8));
    if (books.length > 1 && simulation.uses('fanOut', 0.3)) {
      return push(app, books, 2, options, (values) =>
        app.store.fanOut(books.map(({ name }) => name)).pushMany(values, options),
      );
    }
    if (!simulation.uses('pushMany', 1, 0.7)) return;
    const messages = push(app, [book], count, options, (values) => app.queue(book).pushMany(values, options));
    if (!simulation.uses('a caller is busy between push and result', 0.5, 0.15)) return;
    app.block('a caller is busy', random.scale(20, 200));
    return Promise.all(messages.slice(0, 4).map((message) => askResult(simulation, app, message)));
  };

  const pushPlain = (app: App, book: Book): unknown =>
    push(app, [book], 1, {}, ([value]) => app.queue(book).push(value));

  /** Single messages at an ordinary rate, which a reader that keeps up takes straight from the lanes. */
  const trickle = async (app: App): Promise<void> => {
    const book = random.pick(books);
    const gapMaxMs = random.pick([1, 10, 60]);
    for (let left = simulation.uses('a trickle', 1, 0.6) ? random.integer(3, 12) : 0; left > 0; left--) {
      if (!app.isOpen || !simulation.isFaulty) return;
      pushPlain(app, book);
      // Its next steps are mostly those of a tap, and the engine may store the lanes between any two of them.
      const reader = random.pick(simulation.apps)?.process;
      if (reader && simulation.uses('a reader stalls in a trickle', 0.25, 0.4)) {
        const step = random.pick(['read', 'read', 'write'] as const);
        reader.trap = { step, count: random.integer(1, 20), spring: () => stall(simulation, reader, `at a ${step}`) };
      }
      await app.sleep(random.scale(0.01, gapMaxMs));
    }
  };

  /** Other apps push, and read, while this one is in the middle of its push. */
  const pushSlowly = (app: App): void => {
    if (!simulation.uses('a push is overtaken', 1, 0.4)) return;
    const book = random.pick(books);
    for (const other of simulation.apps) if (other !== app && other?.isOpen) other.post(() => pushPlain(other, book));
    const spring = (): void => app.block('a push is held up', random.scale(1, 50));
    app.process.trap = { step: 'write', count: random.integer(1, 3), spring };
    try {
      pushPlain(app, book);
    } finally {
      app.process.trap = undefined;
    }
  };

  const askLater = (app: App): unknown => {
    const message = random.pick(random.pick(books).messages.slice(-10));
    return (
      message?.id &&
      message.returnedAtMs < Infinity &&
      simulation.uses('results', 1) &&
      askResult(simulation, app, message)
    );
  };

  return {
    actions: [
      ...Array(8).fill(pushOne),
      pushMany,
      pushMany,
      trickle,
      pushSlowly,
      askLater,
      (app) => simulation.uses('flush', 1, 0.7) && app.flush(),
    ],
    async wake(app) {
      const book = random.pick(books);
      const [message] = push(app, [book], 1, {}, ([value]) => app.queue(book).tryPush(value));
      await app.sleep(MOMENT_MS);
      simulation.check(
        !message || message.firstSeenAtMs < Infinity || message.mayBeDead,
        () => `${message} has not woken the engine.`,
      );
    },
  };
}

async function askResult(simulation: Simulation, app: App, message: Message): Promise<void> {
  const { book } = message;
  const isKept = book.keepsResults || 'keepResultsMs' in message.options;
  let value: { number: number } | undefined;
  try {
    value = await app.ask(`result of ${message}`, () => app.queue(book).result(message.id as string));
  } catch (error) {
    if (app.process.isDead || app.expects(error)) return;
    const candidates = [message, ...message.twins];
    const mayBeGone = !isKept || message.mayBeLost || message.mayBeDropped || candidates.length > 1;
    const mayGoEarly = simulation.isShortOfRoom || simulation.diskTrouble.since(message.beganAtMs);
    const isExplained = {
      ERR_JOB_GONE: mayBeGone || mayGoEarly,
      ERR_JOB_CANCELLED: candidates.some(({ cancelAskedAtMs }) => cancelAskedAtMs < Infinity),
    }[codeOf(error)];
    const mayBeDead = candidates.some((each) => each.mayBeDead) || (error as Error).name === 'ConsumerDied';
    simulation.check(isExplained ?? mayBeDead, () => `The result of ${message} is ${codeOf(error)}: ${error}`);
    return;
  }
  simulation.reach('a result arrives');
  const source = [message, ...message.twins].find((each) => each.value.number === value?.number);
  const isRight = book.isForwarded ? value === undefined : source?.runs.some((run) => run.mayBeDone);
  simulation.check(
    isRight,
    () => `The result of ${message} is ${JSON.stringify(value)}, which its handler did not return.`,
  );
  const mayBeKept = isKept || message.twins.some(({ options }) => 'keepResultsMs' in options);
  simulation.check(mayBeKept, () => `${message} has a result that nobody asked to keep.`);
}
