/** Cron's next times around every kind of clock change, against a model that looks at each minute in turn. */
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { nextTimeOf } from '../../dist/engine/schedules/next-time.js';
import { range } from '../support/store.js';

const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;
const SPAN_MINUTES = 27 * 60;

/** Zones, each with two moments at which its clocks change. */
const CHANGES = Object.entries({
  'Europe/Berlin': ['2027-03-28T01:00Z', '2027-10-31T01:00Z'],
  'America/New_York': ['2027-03-14T07:00Z', '2027-11-07T06:00Z'],
  'Australia/Lord_Howe': ['2027-04-03T15:00Z', '2027-10-02T15:30Z'], // By half an hour.
  'Antarctica/Troll': ['2027-03-28T01:00Z', '2027-10-31T01:00Z'], // By two hours.
  'Pacific/Chatham': ['2027-04-03T14:00Z', '2027-09-25T14:00Z'], // At a quarter to.
  'America/St_Johns': ['2027-03-14T05:30Z', '2027-11-07T04:30Z'],
  'America/Santiago': ['2027-04-04T03:00Z', '2027-09-05T04:00Z'], // At midnight, and back into the day before.
  'America/Havana': ['2027-03-14T05:00Z', '2027-11-07T05:00Z'], // Midnight is skipped, and repeated.
}).flatMap(([timezone, times]) => times.map((time) => [timezone, time]));

/** What the zone's clocks show in each minute around a change, as a time in UTC. */
function clocksAround(timeZone, changeAt) {
  const format = new Intl.DateTimeFormat('sv', { timeZone, dateStyle: 'short', timeStyle: 'short' });
  return range(2 * SPAN_MINUTES, -SPAN_MINUTES)
    .map((minute) => changeAt + minute * MINUTE_MS)
    .map((at) => ({ at, shown: Date.parse(`${format.format(at).replace(' ', 'T')}Z`) }));
}

function modelTicks(clocks, { seconds, minutes, hours, weekdays }) {
  const matches = (shown) => {
    const date = new Date(shown);
    return minutes.has(date.getUTCMinutes()) && hours.has(date.getUTCHours()) && weekdays.has(date.getUTCDay());
  };
  const isHourly = hours.size === 24;
  const ticks = new Set();
  let latest = clocks[0].shown - MINUTE_MS;
  for (const { at, shown } of clocks) {
    for (let skipped = latest + MINUTE_MS; skipped < shown; skipped += MINUTE_MS)
      if (matches(skipped) && !isHourly) ticks.add(at);
    if (matches(shown) && (shown > latest || isHourly)) for (const second of seconds) ticks.add(at + second * 1000);
    latest = Math.max(latest, shown);
  }
  return [...ticks].sort((left, right) => left - right);
}

/** A field in any of its forms, with the values that it stands for. Those in `likely` come up more often. */
function field(count, likely = [0]) {
  const value = fc.oneof(fc.nat(count - 1), fc.constantFrom(...likely));
  const step = fc.integer({ min: 1, max: count >> 1 });
  const span = fc.tuple(value, value).map((ends) => ends.sort((left, right) => left - right));
  const part = (text, from, to, by = 1) => ({
    text,
    values: range(to - from + 1, from).filter((each) => (each - from) % by === 0),
  });
  const anyPart = fc.oneof(
    { weight: 3, arbitrary: value.map((only) => part(`${only}`, only, only)) },
    fc.constantFrom('*', '?').map((text) => part(text, 0, count - 1)),
    span.map(([from, to]) => part(`${from}-${to}`, from, to)),
    step.map((by) => part(`*/${by}`, 0, count - 1, by)),
    fc.tuple(value, step).map(([from, by]) => part(`${from}/${by}`, from, count - 1, by)),
    fc.tuple(span, step).map(([[from, to], by]) => part(`${from}-${to}/${by}`, from, to, by)),
  );
  return fc.array(anyPart, { minLength: 1, maxLength: 2 }).map((parts) => ({
    text: parts.map(({ text }) => text).join(),
    values: new Set(parts.flatMap(({ values }) => values)),
  }));
}

const anyPattern = fc
  .tuple(
    fc.option(field(60), { freq: 2 }),
    field(60, [0, 15, 30, 45, 59]),
    field(24, [0, 1, 2, 3, 23]),
    fc.oneof(fc.constant({ text: '*', values: new Set(range(7)) }), field(7, [0, 6])),
  )
  .map(([second, minute, hour, weekday]) => ({
    cron: `${second?.text ?? ''} ${minute.text} ${hour.text} * * ${weekday.text}`.trim(),
    seconds: second?.values ?? [0],
    minutes: minute.values,
    hours: hour.values,
    weekdays: weekday.values,
  }));

const iso = (ms) => new Date(ms).toISOString();

test.each(CHANGES)('every form of pattern ticks as the model does in %s around %s', (timezone, time) => {
  const changeAt = Date.parse(time);
  const clocks = clocksAround(timezone, changeAt);
  expect(clocks[SPAN_MINUTES].shown - clocks[SPAN_MINUTES - 1].shown).not.toBe(MINUTE_MS);
  const near = fc.integer({ min: changeAt - 3 * HOUR_MS, max: changeAt + 3 * HOUR_MS });
  fc.assert(
    fc.property(anyPattern, fc.array(near, { minLength: 4, maxLength: 4 }), (pattern, starts) => {
      const ticks = modelTicks(clocks, pattern);
      const index = ticks.findIndex((at) => at >= changeAt);
      const around = ticks.slice(Math.max(0, index - 2), index + 2);
      for (const fromMs of [...starts, ...around, changeAt - 1, changeAt]) {
        const nextAt = nextTimeOf({ cron: pattern.cron, timezone }, fromMs, fromMs);
        const expected = ticks.find((at) => at > fromMs);
        if (expected) expect(iso(nextAt), `${pattern.cron} after ${iso(fromMs)}`).toBe(iso(expected));
        else expect(nextAt).toBeGreaterThan(clocks.at(-1).at);
      }
    }),
    { seed: Number(process.env.SEED ?? changeAt / MINUTE_MS), numRuns: 100 * Number(process.env.REPEAT ?? 1) },
  );
});

test.each([
  ['30 2,14 * * *', '2027-03-27T13:30Z', ['2027-03-28T01:00Z', '2027-03-28T12:30Z']],
  ['30 2,14 * * *', '2027-10-30T12:30Z', ['2027-10-31T00:30Z', '2027-10-31T13:30Z']],
  ['0 30 */2 L * ? 2027', '2027-10-30T22:30Z', ['2027-10-31T00:30Z', '2027-10-31T03:30Z']],
  ['@hourly', '2027-10-30T23:30Z', ['2027-10-31T00:00Z', '2027-10-31T01:00Z', '2027-10-31T02:00Z']],
  ['@weekly', '2027-01-01T00:00Z', ['2027-01-02T23:00Z', '2027-01-09T23:00Z']],
  [' 0\t9 * jan MON#2 ', '2027-01-01T00:00Z', ['2027-01-11T08:00Z', '2028-01-10T08:00Z']],
  ['5/15 * * * *', '2027-01-01T00:30Z', ['2027-01-01T00:35Z', '2027-01-01T00:50Z', '2027-01-01T01:05Z']],
  ['0 0 0/8 * * ?', '2027-01-01T00:00Z', ['2027-01-01T07:00Z', '2027-01-01T15:00Z', '2027-01-01T23:00Z']],
])('%s in Berlin after %s', (cron, from, expected) => {
  let atMs = Date.parse(from);
  for (const time of expected) {
    atMs = nextTimeOf({ cron, timezone: 'Europe/Berlin' }, atMs, atMs);
    expect(iso(atMs)).toBe(iso(Date.parse(time)));
  }
});
