import { writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { pathToFileURL } from 'node:url';
import { describe, expect, onTestFinished, test } from 'vitest';
import { need } from '../support/need.js';
import { startScript } from '../support/script.js';
import { range } from '../support/store.js';
import { ascending, CONSUMER, latch, numbersOf, openJobs, workplace } from './support.js';

/** Starts a consumer, and ends it with SIGTERM once it has started `count` more jobs. */
async function deploy(place, count, settings) {
  const wanted = place.starts().length + count;
  const script = place.start(settings);
  await expect.poll(() => place.starts().length).toBe(wanted);
  script.child.kill('SIGTERM');
  return script.ended;
}

/** Jobs 0 to `count` - 1 have been through two deaths together. */
async function afterTwoDeploys(count, total) {
  const place = workplace();
  const opened = await openJobs({ path: place.path });
  opened.queue.pushMany(range(total).map((n) => ({ n, waits: true })));
  for (const _ of range(2)) {
    expect(await deploy(place, count, { options: { concurrency: count } })).toMatchObject({
      signal: 'SIGTERM',
    });
  }
  await expect.poll(opened.stats).toMatchObject({ active: 0 });
  return opened;
}

/** Restarts until the queue is empty. Returns how often the process ended badly. */
async function countDeaths(start) {
  for (let deaths = 0; deaths < 12; deaths++) if ((await start().ended).code === 0) return deaths;
}

describe('after two deploys', () => {
  test('suspects take half of the slots, and other jobs the rest', async () => {
    const { queue, stats } = await afterTwoDeploys(200, 600);
    const gate = latch();
    const seen = [];
    queue.consume(({ data }) => seen.push(data.n) && gate.opened, { concurrency: 200 });
    await expect.poll(() => seen).toEqual([...range(100), ...range(100, 200)]);
    gate.open();
    await queue.onEmpty();
    expect([ascending(seen), (await stats()).dead]).toEqual([range(600), 0]);
  });

  test.each([4, 40])('%i long jobs all get to run together', async (concurrency) => {
    const { queue, stats } = await afterTwoDeploys(concurrency, concurrency);
    queue.consume(() => latch().opened, { concurrency });
    await expect.poll(stats).toMatchObject({ active: concurrency });
  });

  test.each([10, 30])('a loop that collects 10 jobs finishes all %i', async (total) => {
    const { queue } = await afterTwoDeploys(10, total);
    const held = [];
    const seen = [];
    for await (const job of queue.pull()) {
      if (held.push(job) < 10) continue;
      for (const each of held.splice(0)) each.ack() && seen.push(each.data.n);
      if (seen.length === total) break;
    }
    expect(ascending(seen)).toEqual(range(total));
  });
});

describe('a job that kills its process is the only dead letter', () => {
  test('among 30 at once', async () => {
    const place = workplace();
    const { queue } = await openJobs({ path: place.path });
    queue.pushMany(range(90).map((n) => ({ n, kills: n === 1, sleepMs: n === 1 ? 50 : 150 })));
    const deaths = await countDeaths(() => place.start({ options: { concurrency: 30 }, untilEmpty: true }));
    expect(deaths).toBe(5);
    expect(await queue.deadLetters()).toMatchObject([{ data: { n: 1 }, error: { name: 'ConsumerDied' } }]);
    expect(place.starts().filter(({ n, attempt }) => n !== 1 && attempt > 1)).toEqual([]);
  });

  test('when it takes longer to kill than a consumer first waits', async () => {
    const place = workplace();
    const { queue } = await openJobs({ path: place.path });
    queue.pushMany([
      { n: 0, kills: true, sleepMs: 1500 },
      { n: 1, waits: true },
    ]);
    for (const _ of range(4)) await place.start({ options: { concurrency: 2 } }).ended;
    queue.consume(() => {});
    await queue.onEmpty();
    expect(numbersOf(place.starts())).toEqual([0, 1, 0, 1, 0, 1, 0]);
    expect(await queue.deadLetters()).toMatchObject([{ data: { n: 0 }, attempts: 4 }]);
  });

  test('in a loop that collects 10', async () => {
    const { path, queue } = await openJobs();
    queue.pushMany(range(300));
    const source = `import { open } from 'spillway';
      const store = await open({ path: JSON.parse(process.env.INPUT).path });
      store.on('dead', () => process.exit(0));
      const held = [];
      for await (const job of store.queue('jobs').pull()) {
        if (held.push(job) < 10) continue;
        // Such a loop works only while there are jobs to fill its batches.
        store.queue('jobs').pushMany(new Array(10).fill('more'));
        if (held.some(({ data }) => data === 3)) process.kill(process.pid, 'SIGKILL');
        for (const each of held.splice(0)) each.ack();
      }`;
    expect(await countDeaths(() => startScript(source, { path }))).toBeLessThan(8);
    expect(await queue.deadLetters()).toMatchObject([{ data: 3 }]);
  });

  test.each([
    ['uncaughtException', { throwsLater: true }],
    ['unhandledRejection', { rejectsLater: true }],
  ])('when the application closes the store on %s', async (closesOn, fields) => {
    const place = workplace();
    await place.visit(({ queue }) => queue.pushMany([{ n: 0, ...fields }, { n: 1 }]));
    expect(await countDeaths(() => place.start({ closesOn, untilEmpty: true }))).toBe(3);
    expect(numbersOf(place.starts())).toEqual([0, 0, 0, 1]);
    expect(await place.visit(({ queue }) => queue.deadLetters())).toMatchObject([{ data: { n: 0 }, attempts: 3 }]);
  });
});

describe('being stopped from outside', () => {
  test('by a signal on which the application exits uses no attempt', async () => {
    need('a POSIX system');
    const place = workplace();
    const { queue } = await openJobs({ path: place.path });
    queue.push({ n: 0, waits: true });
    for (const _ of range(4)) expect(await deploy(place, 1, { exitsOn: 'SIGTERM' })).toMatchObject({ code: 0 });
    expect(place.starts().map(({ attempt }) => attempt)).toEqual([1, 1, 1, 1]);
  });

  test.each([
    ['has removed its listener', "process.on('SIGTERM', stop); await null; process.off('SIGTERM', stop); raise();"],
    ['raises it again if no one else listens', "process.prependListener('SIGTERM', stop); await null; raise();"],
  ])('still kills an application that %s', async (_, steps) => {
    need('a POSIX system');
    const source = `import { open } from 'spillway';
      (await open({ path: JSON.parse(process.env.INPUT).path })).queue('jobs').consume(() => {});
      const raise = () => process.kill(process.pid, 'SIGTERM');
      const stop = () => process.listenerCount('SIGTERM') === 1 ? process.off('SIGTERM', stop) && raise() : process.exit(1);
      setTimeout(() => process.exit(2), 5000);
      ${steps}`;
    expect(await startScript(source, workplace().input).ended).toEqual({ code: null, signal: 'SIGTERM' });
  });

  /** Runs the consumer under a watcher, and restarts it each time that it has started a job. */
  async function watch(flags, fields, maySave) {
    const place = workplace();
    const { queue } = await openJobs({ path: place.path });
    queue.push({ n: 0, ...fields });
    const main = `${place.log}.mjs`;
    const save = () => writeFileSync(main, `import ${JSON.stringify(CONSUMER.href)};`);
    save();
    const script = startScript(pathToFileURL(main), place.input, { flags });
    // The watcher passes this on, and a kill would leave its child behind.
    onTestFinished(() => script.child.kill('SIGTERM') && script.ended);
    for (const count of range(3, 1)) {
      await expect.poll(() => place.starts().length).toBe(count);
      await expect.poll(() => maySave(script, count)).toBe(true);
      save();
    }
    return { place, queue };
  }

  const TSX = [createRequire(import.meta.url).resolve('tsx/cli'), 'watch'];

  test.each([
    ['node --watch', ['--watch']],
    ['tsx watch', TSX],
  ])('by %s uses no attempt', async (_, flags) => {
    const { place } = await watch(flags, { waits: true }, () => true);
    await expect.poll(() => place.starts().map(({ attempt }) => attempt)).toEqual([1, 1, 1, 1]);
  });

  test('is not assumed under node --watch when the job ends the process', async () => {
    const hasExited = ({ lines }, count) => lines.filter((line) => line.includes('Completed running')).length === count;
    const { queue } = await watch(['--watch'], { exits: true }, hasExited);
    await expect.poll(() => queue.deadLetters()).toMatchObject([{ attempts: 3 }]);
  });
});
