import { cpSync, existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, expect, test } from 'vitest';
import { Requests } from '../../dist/handoff/requests.js';
import { newParcelId, Shelf } from '../../dist/handoff/shelf.js';
import { emptied, handOver, hastyBuild, namesIn, tempPlace } from '../handoff/support.js';
import { freePort } from '../support/ports.js';
import { startRedis } from '../support/redis.js';
import { ROOT, run } from '../support/run.js';
import { openStore, range, tempFolder } from '../support/store.js';
import { bury, parseLines, spillway, spillwayJson, start, UNSAFE } from './support.js';

const server = await startRedis({ persist: false });
const redis = server.client();
afterAll(() => server.dispose());

const KiB = 1024;
const padded = (count) => range(count).map((number) => String(number).padEnd(KiB));
const listed = async (key) => (await redis.lrange(key, 0, -1)).map((text) => JSON.parse(text));
const shelfOf = (place) => new Shelf(new Requests(place));
const drain = (place, key, { path = tempFolder(), url = server.url } = {}) => [
  ...['drain', path, 'q', '--create', '--handoff', place.description],
  ...['--to', url, '--rpush', key],
];

/** As a store does that takes the oldest backlog. */
async function hold(place) {
  const shelf = shelfOf(place);
  return shelf.change([...(await shelf.survey()).parcels.values()][0], { holder: 'another' });
}

test('backlogs lists each with its state, and what cannot be read, and changes nothing', async () => {
  const place = tempPlace();
  await handOver(place, (store) => store.queue('q').pushMany(range(3)));
  await hold(place);
  await handOver(place, (store) => store.queue('q').pushMany(range(1200)));
  await shelfOf(place).create(newParcelId(), 'writer');
  const foreign = 'notes\u202e.txt';
  writeFileSync(join(place.description, foreign), '');
  const names = await namesIn(place);

  expect(await spillwayJson(['backlogs', place.description])).toMatchObject({
    code: 0,
    backlogs: [
      { state: 'being taken in', messages: 3, createdAt: expect.closeTo(Date.now(), -6) },
      { state: 'waiting', messages: 1200, bytes: expect.toSatisfy((bytes) => bytes > 1200) },
      { state: 'being written', messages: null, bytes: null },
    ],
    unreadable: [{ name: foreign, reason: 'foreign' }],
  });
  const { stdout } = await spillway(['backlogs', place.description]);
  expect(stdout).toMatch(/3 backlogs with 1,203 messages.*1 unreadable object.* waiting +\S+ +1,200 .*notes\\u202e/s);
  expect(stdout).not.toMatch(UNSAFE);
  expect(await namesIn(place)).toEqual(names);
});

test('a mistyped place is an error, and makes no store', async () => {
  const [place, path] = [tempPlace(), join(tempFolder(), 'store')];
  const commands = [
    ['backlogs', place.description],
    ['take', path, place.description, '--create'],
  ];
  for (const args of [...commands, drain(place, 'none', { path })])
    expect(await spillwayJson(args)).toMatchObject({ code: 1, error: { code: 'ERR_HANDOFF' } });
  expect([path, place.description].filter(existsSync)).toEqual([]);
});

test("stats and top show an application's place, and take leaves its folder to it", async () => {
  const place = tempPlace();
  await handOver(place, (store) => store.queue('q').pushMany(range(3)));
  await hold(place);
  const { store, path } = await openStore({ handoff: place });
  await expect.poll(async () => (await store.stats()).handoff).toBeDefined();
  const line = 'Handoff: 1 backlog with 3 messages';
  expect((await spillway(['stats', path])).stdout).toContain(line);
  expect(await spillwayJson(['take', path, place.description])).toMatchObject({ error: { code: 'ERR_IN_USE' } });
  const top = start(['top', path], { terminal: true });
  await expect.poll(() => top.stdout).toContain(line);
});

test('drain sends a backlog that is larger than its folder, in order, and its delayed messages on request', async () => {
  const place = tempPlace();
  await handOver(place, (store) => {
    store.queue('q').pushMany(padded(600));
    store.queue('q').push('later', { delayMs: 3_600_000 });
  });
  const result = await spillwayJson([...drain(place, 'large'), '--max-bytes', `${256 * KiB}`, '--promote-delayed']);
  expect(result).toMatchObject({ code: 0, remaining: 0, handedOff: 0, queues: { q: { delivered: 601 } } });
  expect((await listed('large')).filter((value) => value !== 'later')).toEqual(padded(600));
  expect(await namesIn(place)).toEqual([]);
});

test('what drain does not send goes back, and take gets at it', async () => {
  const place = tempPlace();
  const [deadId] = await handOver(place, async (store) => {
    const ids = await bury(store.queue('q'), ['dead']);
    store.queue('q').pushMany(range(3));
    store.queue('q').push('later', { delayMs: 3_600_000 });
    store.queue('other\u202e').pushMany(range(2));
    return ids;
  });
  const { code, stdout } = await spillway(drain(place, 'some'));
  expect([code, await listed('some')]).toEqual([3, range(3)]);
  expect(stdout).toMatch(/1 delayed.*1 dead.*Handed over 4 messages: .*2 of other\\u202e.*1 backlog with 4 messages/s);

  const path = tempFolder();
  expect(await spillwayJson(['take', path, place.description, '--create'])).toMatchObject({ code: 0, held: 4 });
  expect(await namesIn(place)).toEqual([]);
  const dead = parseLines((await spillway(['export', path, 'q', '--state', 'dead'])).stdout);
  expect(dead).toMatchObject([{ id: deadId, data: 'dead' }]);
});

test('a folder that other messages fill is told, with a cap that would do, and keeps none from the place', async () => {
  const place = tempPlace();
  await handOver(place, (store) => store.queue('other').pushMany(padded(400)));
  const path = tempFolder();
  const small = ['--max-bytes', `${256 * KiB}`];
  const full = await spillway([...drain(place, 'full'), ...small]);
  expect(full).toMatchObject({ code: 3, stdout: expect.stringMatching(/with 400 messages.*no room/s) });

  const first = await spillway(['take', path, place.description, '--create', ...small]);
  expect(first.code).toBe(3);
  const advice = /--max-bytes \d+/.exec(first.stdout)[0].split(' ');
  expect(await spillwayJson(['take', path, place.description, ...advice])).toMatchObject({ code: 0, held: 400 });
  expect(parseLines((await spillway(['export', path, 'other'])).stdout).map(({ data }) => data)).toEqual(padded(400));
});

test('after Ctrl-C or a broker that is down, another folder goes on with nothing lost or repeated', async () => {
  const place = tempPlace();
  await handOver(place, (store) => store.queue('q').pushMany(range(2000)));
  const url = `redis://127.0.0.1:${await freePort()}`;
  const down = await spillwayJson([...drain(place, 'stopped', { url }), '--give-up-ms', '0']);
  expect(down).toMatchObject({ code: 3, remaining: 2000, handedOff: 2000 });

  const slow = start([...drain(place, 'stopped'), '--max-per-second', '50']);
  await expect.poll(() => redis.llen('stopped')).toBeGreaterThan(0);
  slow.child.kill('SIGINT');
  expect([await slow.ended, slow.stdout]).toEqual([3, expect.stringContaining('Handed over')]);
  expect(await spillwayJson(drain(place, 'stopped'))).toMatchObject({ code: 0 });
  expect(await listed('stopped')).toEqual(range(2000));
});

test('a backlog is left to a store that lives, and taken from one that is dead', async () => {
  const place = tempPlace();
  await handOver(place, (store) => store.queue('q').pushMany(range(3)));
  const held = await hold(place);
  const patient = start(drain(place, 'held'));
  await expect.poll(() => patient.stderr).toContain(`Another store holds ${held.id}`);
  await shelfOf(place).change(held, {});
  expect([await patient.ended, patient.stdout]).toEqual([3, expect.stringContaining('Another store holds 1 backlog')]);

  const build = fileURLToPath(hastyBuild(['client/handoff/holdings.js', /SILENT_MS = \d+/, 'SILENT_MS = 1500']));
  for (const folder of ['cli', 'destinations', 'integrations'])
    cpSync(join(ROOT, 'dist', folder), join(build, folder), { recursive: true, force: false });
  expect(await run(process.execPath, [join(build, 'cli/main.js'), ...drain(place, 'held')])).toMatchObject({ code: 0 });
  expect(await listed('held')).toEqual(range(3));
});

test.runIf(process.platform !== 'win32')('a sidecar takes backlogs in, and at its end hands over', async () => {
  const place = tempPlace();
  await handOver(place, (store) => {
    store.queue('q').pushMany(range(3));
    store.queue('other').push('kept');
  });
  const path = tempFolder();
  const sidecar = start([...drain(place, 'followed', { path }), '--follow']);
  await expect.poll(() => listed('followed')).toEqual(range(3));
  await emptied(place);
  sidecar.child.kill('SIGTERM');
  await sidecar.ended;
  expect(await spillwayJson(['backlogs', place.description])).toMatchObject({ backlogs: [{ messages: 1 }] });
});
