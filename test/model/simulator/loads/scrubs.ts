/** A scrub at any time, after which no file may hold a message that had left before it. */
import { grep } from '../../../support/grep.js';
import { type App, codeOf } from '../app.js';
import type { Load, Simulation } from '../simulation.js';

export function scrubs(simulation: Simulation): Load {
  const { random, books } = simulation;

  async function scrub(app: App): Promise<void> {
    const messages = books.flatMap((book) => book.messages.filter(({ returnedAtMs }) => returnedAtMs < Infinity));
    const gone = new Set(messages.filter(({ isCancelled }) => isCancelled));
    // Asking has the lanes stored, which a scrub must also do by itself.
    for (let left = messages.length > 0 ? random.pick([0, 8]) : 0; left > 0; left--) {
      const message = random.pick(messages);
      const stored = await app.ask(`get ${message}`, () => app.queue(message.book).get(message.id as string));
      if (!stored && !simulation.diskTrouble.since(message.beganAtMs)) gone.add(message);
    }
    try {
      await app.ask('scrub', () => app.store.scrub());
    } catch (error) {
      // A power cut leaves copies of the lanes in damaged/.
      if (codeOf(error) !== 'ERR_DAMAGED' || simulation.powerCutsAtMs.length === 0) throw error;
    }
    // The copies of a fan-out share their number.
    const numbers = new Set([...gone].map(({ value }) => value.number));
    for (const message of books.flatMap((book) => book.messages))
      if (!gone.has(message)) numbers.delete(message.value.number);
    if (numbers.size === 0) return;
    simulation.reach('a scrub after a message has left');
    const pattern = new RegExp(`\\{"number":(${[...numbers].join('|')}),`, 'g');
    const found = grep(app.store.path, pattern).filter((line) => !line.startsWith('damaged'));
    simulation.check(found.length === 0, () => `A scrub has left ${found.join(' and ')}`);
  }

  return { actions: simulation.has('scrub', 0.4) ? [(app) => simulation.uses('scrub', 0.7, 1) && scrub(app)] : [] };
}
