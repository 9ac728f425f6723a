import { expect, onTestFinished, test } from 'vitest';
import { scheduleOf } from '../../dist/client/jobs/schedules.js';
import { Kind } from '../../dist/ring/envelope.js';
import { Rig, readMessages, statsCall } from '../model/rig.js';
import { range } from '../support/store.js';
import { openJobs } from './support.js';

const MINUTE_MS = 60_000;

async function scheduledRig(now, when, options = {}) {
  const rig = await Rig.start();
  onTestFinished(() => rig.stop());
  rig.wallMs = Date.parse(now);
  const declare = () =>
    rig.turn(['schedule', { queue: 'jobs', ...scheduleOf('s', when, Kind.raw, 'x', options, 100) }]);
  declare();
  return { rig, declare, pushedCount: () => rig.turn(statsCall('jobs'))[0].queues[0][1].totals.pushed };
}

test.each([{ everyMs: MINUTE_MS }, { cron: '* * * * *' }])(
  'a late tick counts from when it was due, and may have expired: %o',
  async (when) => {
    const { rig } = await scheduledRig('2027-01-01T00:00Z', when, { ttlMs: 3000, dedupeKey: 'k', replace: true });
    const waitingAt = (time) => {
      rig.wallMs = Date.parse(time);
      return readMessages(rig.turn(['list', { queue: 'jobs', state: 'waiting', limit: 9 }])[0]);
    };
    expect(waitingAt('2027-01-01T00:01:04Z')).toEqual([]);
    expect(rig.turn(statsCall('jobs'))[0].queues[0][1].totals).toMatchObject({ pushed: 1, dropped: 1 });
    const tickAt = Date.parse('2027-03-05T17:43:00Z');
    expect(waitingAt('2027-03-05T17:43:02Z')).toMatchObject([
      { schedule: { name: 's', tickAt }, enqueuedAt: tickAt, expiresAt: tickAt + 3000 },
    ]);
  },
);

test("a tick's job has its schedule's name and time, which are not among the schedule's options", async () => {
  const { queue } = await openJobs();
  await queue.schedule('poll', { everyMs: 20 }, 1, { name: 'own' });
  const { value: job } = await queue.pull().next();
  expect(job).toMatchObject({ name: 'own', schedule: { name: 'poll', tickAt: job.enqueuedAt } });
  expect((await queue.schedules())[0].options).toEqual({ name: 'own' });
  job.ack();
});

test.each([
  [
    'a skipped time ticks once, when the clocks change',
    '30 2 * * *',
    'America/New_York',
    '2027-03-14T05:00Z',
    ['07:00'],
  ],
  ['a repeated time ticks the first time only', '30 1 * * *', 'America/New_York', '2027-11-07T04:00Z', ['05:30']],
  ['the same east of Greenwich', '30 2 * * *', 'Europe/Berlin', '2027-10-30T23:00Z', ['00:30']],
  [
    'hourly goes on through a repeated hour',
    '0 * * * *',
    'Europe/Berlin',
    '2027-10-30T23:00Z',
    ['00:00', '01:00', '02:00', '03:00'],
  ],
  [
    'hourly goes on through a skipped hour',
    '0 * * * *',
    'Europe/Berlin',
    '2027-03-27T23:00Z',
    ['00:00', '01:00', '02:00', '03:00'],
  ],
])('daylight saving: %s', async (_, cron, timezone, from, expected) => {
  const { rig, declare, pushedCount } = await scheduledRig(from, { cron, timezone });
  const ticks = [];
  for (const step of range(24)) {
    rig.wallMs += 10 * MINUTE_MS;
    if (step % 5 === 0) rig.restart();
    declare();
    while (pushedCount() > ticks.length) ticks.push(new Date(rig.wallMs).toISOString().slice(11, 16));
  }
  expect(ticks).toEqual(expected);
});

test('missed ticks make one push, and a restart that declares it again puts no tick off', async () => {
  const { rig, declare, pushedCount } = await scheduledRig('2027-01-01T00:00Z', { everyMs: 10 * MINUTE_MS });
  const counts = [95, 4, 1, 9, 1].map((minutes) => {
    rig.wallMs += minutes * MINUTE_MS;
    rig.restart();
    declare();
    return pushedCount();
  });
  expect(counts).toEqual([1, 1, 2, 2, 3]);
});

test('a tick that finds the queue full waits for room', async () => {
  const { rig, pushedCount } = await scheduledRig('2027-01-01T00:00Z', { everyMs: MINUTE_MS });
  rig.connect(1).pusherOf('jobs').queue.configure({ maxBytes: 1024 });
  for (const _ of range(30)) {
    rig.wallMs += MINUTE_MS;
    rig.turn(['flush', {}]);
  }
  const fullCount = pushedCount();
  expect(fullCount).toBeLessThan(15);
  rig.turn(['sweep', { queue: 'jobs', action: 'purge', state: 'waiting' }]);
  rig.wallMs += 1000;
  expect(pushedCount()).toBe(fullCount + 1);
});

test('schedules push with their options, are listed, and go with unschedule or remove', async () => {
  const { store, queue, stats } = await openJobs();
  const options = { name: 'report', priority: 2, attempts: 4, dedupeKey: 'one', replace: true, ttlMs: MINUTE_MS };
  await Promise.all(range(3).map(() => queue.schedule('often', { everyMs: 20 }, { n: 1 }, options)));
  await queue.schedule('yearly', { cron: '0 0 1 1 *' }, 'new year');
  const nextAt = Date.UTC(new Date().getUTCFullYear() + 1);
  expect(await queue.schedules()).toMatchObject([
    { name: 'often', everyMs: 20, data: { n: 1 }, options },
    { name: 'yearly', cron: '0 0 1 1 *', timezone: 'UTC', nextAt, data: 'new year' },
  ]);
  await expect.poll(async () => (await stats()).totals.deduplicated).toBeGreaterThan(1);
  expect([await queue.unschedule('often'), await queue.unschedule('often')]).toEqual([true, false]);
  const [message, ...others] = await queue.peek();
  expect([message, others]).toMatchObject([
    { data: { n: 1 }, name: 'report', expiresAt: message.enqueuedAt + MINUTE_MS },
    [],
  ]);
  expect(await queue.get(message.id)).toEqual(message);
  expect((await stats()).schedules).toBe(1);
  await queue.remove();
  expect(await store.stats()).toMatchObject({ usedBytes: 0, queueCount: 0 });
});

test('a bad schedule is refused with its cause, and nothing is stored', async () => {
  const { queue } = await openJobs({ maxBytes: 100_000 });
  for (const [when, options, message, value = 1] of [
    [{ cron: '61 * * * *' }, {}, 'cron cannot be read'],
    [{ cron: '0 0 31 2 *' }, {}, 'no time that is still to come'],
    [{ cron: '2031-01-01T00:00:00' }, {}, 'must be a cron expression'],
    [{ cron: '* * * * *', timezone: 'Mars/Olympus' }, {}, 'an IANA time zone'],
    [{ cron: '* * * * *', everyMs: 5 }, {}, 'either'],
    [{ everyMs: 0 }, {}, 'everyMs must be'],
    ['* * * * *', {}, 'when must be an object'],
    [{ everyMs: 5 }, { runAt: 1 }, 'runAt does not go'],
    [{ everyMs: 5 }, {}, 'no room', '.'.repeat(90_000)],
  ]) {
    await expect(queue.schedule('s', when, value, options)).rejects.toThrow(message);
  }
  expect(await queue.schedules()).toEqual([]);
});

test('declaring it again frees a schedule that ticked while the clock was a year ahead', async () => {
  const { rig, declare, pushedCount } = await scheduledRig('2027-01-01T00:00Z', { cron: '* * * * *', timezone: 'UTC' });
  const tickAfter = (stepMs) => {
    rig.wallMs += stepMs;
    declare();
    return pushedCount();
  };
  const yearMs = 365 * 24 * 60 * MINUTE_MS;
  expect([yearMs, -yearMs, MINUTE_MS].map(tickAfter)).toEqual([1, 1, 2]);
  // A small correction repeats no tick.
  expect([-1000, 1000, MINUTE_MS].map(tickAfter)).toEqual([2, 2, 3]);
});
