import { recordingDestination } from 'spillway/testing';
import stringWidth from 'string-width';
import { expect, test } from 'vitest';
import { Dashboard } from '../../dist/cli/dashboard.js';
import { startScript } from '../support/script.js';
import { openStore, range, statsOf, tempFolder } from '../support/store.js';
import { abandoned, bury, parseLines, spillway, spillwayJson, start, UNSAFE } from './support.js';

const STEERING = '\x1b]0;title\x07\x9b2J\u202e\r\nforged';

test('stats finds what a killed process had only just pushed', async () => {
  const path = tempFolder();
  const source = `
    import { open } from 'spillway';
    const queue = (await open(JSON.parse(process.env.INPUT))).queue('q');
    for (let n = 0; n < 1234; n++) queue.push(n);
    process.kill(process.pid, 'SIGKILL');`;
  await startScript(source, { path }).ended;
  const { stdout } = await spillway(['stats', path]);
  expect(stdout).toMatch(/^q +- +1,234 +0 .* 0 +0$/m);
  expect(stdout).not.toContain('full in');
});

test('on a live folder, stats has the shape of store.stats(), and metrics are those of the store', async () => {
  const { store, path } = await openStore();
  store.queue('q').pushMany([1, 2]);
  const { code, ...stats } = await spillwayJson(['stats', path]);
  const own = await store.stats();
  expect(Object.keys(stats)).toEqual(Object.keys(own));
  expect(Object.keys(stats.queues.q)).toEqual(Object.keys(own.queues.q));
  expect([code, stats.queues.q.waiting, stats.usedBytes]).toEqual([0, 2, own.usedBytes]);
  expect((await spillway(['metrics', path])).stdout).toContain('spillway_pushed_total{queue="q"} 2\n');
});

test("no text of a user's steers the terminal or forges a line, and JSON still means the same", async () => {
  const { store, path } = await openStore();
  const name = 'q\u202e';
  const queue = store.queue(name);
  await bury(queue, [STEERING], STEERING);
  queue.push(STEERING, { name: STEERING, headers: { [STEERING]: STEERING } });
  store.queue(name, { codec: 'raw' }).push(STEERING);
  const broker = recordingDestination();
  broker.fail(new Error(STEERING));
  queue.forward(broker);
  await expect.poll(async () => (await statsOf(store, name)).forwarder?.state).toBe('down');

  for (const args of [['stats'], ['peek', name], ['dead', name], ['export', name], ['peek', STEERING]]) {
    for (const flags of [[], ['--json']]) {
      const { stdout, stderr } = await spillway([args[0], path, ...args.slice(1), ...flags]);
      expect(stdout + stderr).toContain('forged');
      expect(stdout + stderr).not.toMatch(UNSAFE);
      expect(stdout + stderr).not.toMatch(/^forged/m);
    }
  }
  expect(parseLines((await spillway(['peek', path, name, '--json'])).stdout)).toMatchObject([
    { data: STEERING, name: STEERING },
    { text: STEERING },
  ]);
});

test('peek shows the next messages and says how many there are', async () => {
  const path = await abandoned((store) => {
    store.queue('q').pushMany(range(30).map((n) => ({ n })));
    store.queue('q').push('urgent', { priority: -1 });
  });
  const { stdout, stderr } = await spillway(['peek', path, 'q', '--limit', '2']);
  expect(stdout).toMatch(/^\S+ {2}waiting, pushed .* ago, priority -1\n {2}"urgent"\n.*\n {2}\{"n":0\}\n$/);
  expect(stderr).toContain('2 of 31');
});

test('dead lists why, and retries by id or all', async () => {
  let ids: string[] = [];
  const path = await abandoned(async (store) => {
    ids = await bury(store.queue('q'), [1, 2, 3], 'no such user');
  });
  expect((await spillway(['dead', path, 'q'])).stdout).toContain('Error: no such user');
  expect(await spillwayJson(['dead', path, 'q', '--retry', ids[1], 'nope'])).toEqual({
    code: 1,
    retried: 1,
    notFound: ['nope'],
  });
  expect(parseLines((await spillway(['dead', path, 'q', '--json'])).stdout).map(({ id }) => id)).toEqual([
    ids[0],
    ids[2],
  ]);
  expect(await spillwayJson(['dead', path, 'q', '--retry-all'])).toEqual({ code: 0, retried: 2, notFound: [] });
  expect((await spillwayJson(['stats', path])).queues.q).toMatchObject({ waiting: 3, dead: 0 });
});

test('purge deletes only after a yes', async () => {
  const { store, path } = await openStore();
  store.queue('q').pushMany([1, 2, 3]);
  store.queue('q').push(4, { delayMs: 3_600_000 });
  const args = ['purge', path, 'q', '--state', 'waiting'];
  expect(await spillway(args, { input: 'y\n' })).toMatchObject({ code: 2, stderr: expect.stringContaining('--yes') });
  for (const [answer, code, waiting] of [
    ['\r', 1, 3],
    ['\x03', 1, 3],
    ['y\r', 0, 0],
  ]) {
    const purge = start(args, { terminal: true });
    await expect.poll(() => purge.stdout).toContain('delete 3 waiting messages from q');
    purge.child.stdin.write(answer);
    expect(await purge.ended).toBe(code);
    expect(await statsOf(store, 'q')).toMatchObject({ waiting, delayed: 1 });
  }
  expect(await spillwayJson(['purge', path, 'q', '--state', 'delayed', '--yes'])).toEqual({ code: 0, purged: 1 });
});

test('pause and resume reach the running application', async () => {
  const { store, path } = await openStore();
  store.queue('q').push(1);
  for (const [command, paused] of [
    ['pause', true],
    ['resume', false],
  ]) {
    expect(await spillwayJson([command, path, 'q'])).toEqual({ code: 0, paused });
    expect(await statsOf(store, 'q')).toMatchObject({ paused });
  }
});

test('top follows the store, scrolls, and gives the terminal back', async () => {
  const { store, path } = await openStore();
  for (const n of range(40, 10)) store.queue(`queue-${n}`).push(1);
  const top = start(['top', path, '--interval-ms', '50'], { terminal: true });
  await expect.poll(() => top.stdout).toContain('of 40');
  store.queue('queue-10').pushMany(range(4320));
  await expect.poll(() => top.stdout).toContain('4,321');
  expect(top.stdout).not.toContain('queue-49');
  store.queue('queue-35').pushMany([1, 2]);
  top.child.stdin.write('s');
  await expect.poll(() => top.stdout).toMatch(/queue-10.*\s+\S*queue-35/);
  top.child.stdin.write('\x1b[F');
  await expect.poll(() => top.stdout).toContain('queue-49');
  top.child.stdin.write('q');
  expect(await top.ended).toBe(0);
  expect(top.stdout.endsWith('\x1b[?25h\x1b[?1049l')).toBe(true);
});

test('the dashboard fits any terminal, and works out the time to drain', async () => {
  const { store } = await openStore();
  for (const name of ['busy', '注文'.repeat(50), '👩‍👩‍👧 e\u0301\u202e']) store.queue(name).push(1);
  const stats = await store.stats();
  const forwarder = { state: 'down', lastError: STEERING, perSecond: 0 };
  Object.assign(stats.queues.busy, { waiting: 9000, pushedPerSecond: 100, deliveredPerSecond: 200, forwarder });
  const dashboard = new Dashboard('/data');
  dashboard.add({ ...stats, fullInMs: 7_200_000 });
  for (const [width, height] of [
    [1, 1],
    [20, 5],
    [40, 10],
    [80, 24],
    [250, 60],
  ]) {
    const lines = dashboard.draw(width, height);
    expect(lines.length).toBeLessThanOrEqual(height);
    expect(Math.max(...lines.map((line) => stringWidth(line)))).toBeLessThanOrEqual(width);
    expect(lines.join('')).not.toMatch(UNSAFE);
  }
  expect(dashboard.draw(80, 24).join('\n')).toMatch(/full in 2h0m[\s\S]*^busy +down +9,000 .* 1m30s$/m);
});
