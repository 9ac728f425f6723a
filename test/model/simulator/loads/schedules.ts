/** A schedule that every app declares each time that it starts. A tick is one push, through any kill. */
import { MOMENT_MS } from '../book.js';
import type { Load, Simulation } from '../simulation.js';

export function schedules(simulation: Simulation): Load {
  if (!simulation.uses('schedules', 1, 0.15)) return {};
  const { machine } = simulation;
  const everyMs = 1000;
  /** The time of each tick, by its job's id. */
  const ticks = new Map<string, number>();
  let declaredAtMs = Infinity;
  let lastRunAtMs = 0;
  return {
    opened(app) {
      const queue = app.store.queue<string>('ticks');
      queue.consume((job) => {
        app.checkAlive();
        const { schedule, enqueuedAt: tickAt } = job;
        app.log(`runs the tick of ${tickAt}`);
        simulation.reach('a tick runs');
        lastRunAtMs = simulation.now();
        simulation.check(
          job.data === 'tick' && tickAt <= simulation.highestWallMs(),
          () => `The tick of ${tickAt} comes early or changed.`,
        );
        simulation.check(
          schedule?.name === 'often' && schedule.tickAt === tickAt,
          () => `A tick's job has ${JSON.stringify(schedule)}.`,
        );
        const isAmiss = ([id, other]: [string, number]): boolean =>
          id !== job.id && (other === tickAt || (other - tickAt) % everyMs !== 0);
        const twin = !simulation.clockJumps.since(0) && [...ticks].find(isAmiss);
        simulation.check(!twin, () => `The tick of ${tickAt} is a second push of ${twin}, or out of step with it.`);
        ticks.set(job.id, tickAt);
      });
      app.run(async () => {
        await app.ask('schedule', () => queue.schedule('often', { everyMs }, 'tick'));
        declaredAtMs = Math.min(declaredAtMs, simulation.now());
      });
    },
    async audit(app) {
      const queue = app.store.queue<string>('ticks');
      const waitsForClockMs = simulation.highestWallMs() - machine.wallMs;
      const startMs = simulation.now();
      await app.sleep(waitsForClockMs + everyMs + MOMENT_MS);
      simulation.check(lastRunAtMs > startMs || declaredAtMs > startMs, () => 'The schedule has stopped ticking.');
      await app.ask('unschedule', () => queue.unschedule('often'));
      await app.ask('ticks is empty', () => queue.onEmpty());
    },
  };
}
