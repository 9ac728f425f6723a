/** A schedule that every instance declares, and others that only one does. The last instance has each of them once. */
import { codeOf } from '../../app.js';
import type { Load, Simulation } from '../../simulation.js';
import type { Fleet } from './fleet.js';
import { untilEmpty } from './traffic.js';

const EVERY_MS = 10_000;
/** More would fill a small store for good. */
const SCHEDULES_MAX = 3;

export function timetables(simulation: Simulation, fleet: Fleet): Load {
  if (!simulation.uses('schedules', 1, 0.3)) return {};
  const declared = new Set<string>();
  const tickTimes: number[] = [];
  return {
    opened(app) {
      const queue = app.store.queue<string>('ticks');
      if (app.index === fleet.instanceOf(app).consumerIndex)
        queue.consume(({ enqueuedAt }) => void tickTimes.push(enqueuedAt));
      const declare = async (name: string, everyMs: number): Promise<void> => {
        try {
          await app.ask('schedule', () => queue.schedule(name, { everyMs }, 'tick'));
          declared.add(name);
        } catch (error) {
          if (codeOf(error) !== 'ERR_STORE_FULL' || !fleet.instanceOf(app).options.maxBytes) throw error;
        }
      };
      app.run(async () => {
        await declare('often', EVERY_MS);
        if (declared.size < SCHEDULES_MAX) await declare(app.process.name, 86_400_000);
      });
    },
    async audit(app) {
      const queue = app.store.queue<string>('ticks');
      await untilEmpty(app, fleet);
      const names = (await app.ask('schedules', () => queue.schedules())).map(({ name }) => name);
      const lost = !fleet.hasLostFolder && [...declared].find((name) => !names.includes(name));
      simulation.check(!lost, () => `The schedule of ${lost} is lost.`);
      if (!names.includes('often')) return;
      const startAt = simulation.highestWallMs();
      await app.sleep(startAt - simulation.machine.wallMs + 2.5 * EVERY_MS);
      const { length } = tickTimes.filter((tickAt) => tickAt > startAt && tickAt <= startAt + 2 * EVERY_MS);
      simulation.check(length === 2, () => `A schedule has ticked ${length} times in two of its periods.`);
      await app.ask('unschedule', () => queue.unschedule('often'));
    },
  };
}
