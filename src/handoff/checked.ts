/** What every place does alike: it checks names, names itself in errors, and ends a call when its signal aborts. */
import { addAbortListener } from 'node:events';
import { basename } from 'node:path';
import { messageOf, SpillwayError } from '../base/errors.js';
import { checkValue, type Rule, rule } from '../base/options.js';
import type { Place } from './place.js';

const NAME: Rule = rule(
  'the name of an object, without a path',
  (name) => typeof name === 'string' && !/^\.{0,2}$/.test(name) && basename(name) === name,
);

export function checked(place: Place): Place {
  const { description } = place;

  /** A filesystem that hangs, or a client that sleeps between its tries, heeds no signal. Such work is left behind. */
  async function attempt<Result>(action: string, signal: AbortSignal, work: () => Promise<Result>): Promise<Result> {
    signal.throwIfAborted();
    let listener: Disposable | undefined;
    try {
      return await new Promise((resolve, reject) => {
        listener = addAbortListener(signal, reject);
        work().then(resolve, reject);
      });
    } catch (cause) {
      signal.throwIfAborted();
      if (cause instanceof SpillwayError) throw cause;
      throw new SpillwayError('ERR_STORAGE', `Could not ${action} ${description}: ${messageOf(cause)}`, { cause });
    } finally {
      listener?.[Symbol.dispose]();
    }
  }

  async function onObject<Result>(
    verb: string,
    name: string,
    signal: AbortSignal,
    work: () => Promise<Result>,
  ): Promise<Result> {
    checkValue(verb, 'name', name, NAME);
    return attempt(`${verb} ${name} in`, signal, work);
  }

  return {
    description,
    list: async (signal) => (await attempt('list', signal, () => place.list(signal))).filter(NAME.accepts),
    read: (name, signal) => onObject('read', name, signal, () => place.read(name, signal)),
    create: (name, bytes, signal) => onObject('create', name, signal, () => place.create(name, bytes, signal)),
    delete: (name, signal) => onObject('delete', name, signal, () => place.delete(name, signal)),
  };
}
