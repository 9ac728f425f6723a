/** A schedule that every instance declares, and others that only one does. The last instance has each of them once. */
import type { Load, Simulation } from '../../simulation.js';
import type { Fleet } from './fleet.js';
import { untilEmpty } from './traffic.js';

const EVERY_MS = 10_000;

export function timetables(simulation: Simulation, fleet: Fleet): Load {
  if (!simulation.uses('schedules', 1, 0.3)) return {};
  const declared = new Set<string>();
  const tickTimes: number[] = [];
  return {
    opened(app) {
      const queue = app.store.queue<string>('ticks');
      if (app.index === fleet.instanceOf(app).consumerIndex)
        queue.consume(({ enqueuedAt }) => void tickTimes.push(enqueuedAt));
      app.run(async () => {
        await app.ask('schedule', () => queue.schedule('often', { everyMs: EVERY_MS }, 'tick'));
        await app.ask('schedule', () => queue.schedule(app.process.name, { everyMs: 86_400_000 }, 'tick'));
        declared.add('often').add(app.process.name);
      });
    },
    async audit(app) {
      const queue = app.store.queue<string>('ticks');
      await untilEmpty(app, fleet);
      const names = (await app.ask('schedules', () => queue.schedules())).map(({ name }) => name);
      const lost = !fleet.hasLostFolder && [...declared].find((name) => !names.includes(name));
      simulation.check(!lost, () => `The schedule of ${lost} is lost.`);
      const startAt = simulation.highestWallMs();
      await app.sleep(startAt - simulation.machine.wallMs + 2.5 * EVERY_MS);
      const { length } = tickTimes.filter((tickAt) => tickAt > startAt && tickAt <= startAt + 2 * EVERY_MS);
      simulation.check(length === 2, () => `A schedule has ticked ${length} times in two of its periods.`);
      await app.ask('unschedule', () => queue.unschedule('often'));
    },
  };
}
