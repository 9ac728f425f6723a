import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { type Browser, chromium } from 'playwright-core';
import { recordingDestination } from 'spillway/testing';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { folderInPackage, writeFilesOf } from '../docs/support.js';
import { freePort, LOOPBACK } from '../support/ports.js';
import { startScript } from '../support/script.js';
import { range, tempFolder } from '../support/store.js';
import { openBoard, pushDead } from './support.js';

/** They have icons and no names. */
const JOB_BUTTON = '[class^=jobActions] button';

let browser: Browser;
beforeAll(async () => {
  const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
  // The board's page asks for fonts from the web. Nothing here may leave the machine.
  const args = [`--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE ${LOOPBACK}`, '--no-proxy-server', '--disable-gpu'];
  browser = await chromium.launch({ executablePath, args });
});
afterAll(() => browser?.close());

async function visit(url) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 530 }, locale: 'en-US' });
  page.setDefaultTimeout(20_000);
  const errors = [];
  page.on('pageerror', (error) => errors.push(error.message));
  onTestFinished(() => page.close());
  await page.goto(url);
  const shows = (text) => expect.poll(() => page.locator('body').innerText(), { interval: 100 }).toMatch(text);
  const link = (name) => page.getByRole('link', { name }).first().click();
  const picture = (name) => process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, name) });
  /** Clicks a button of a dialog, and returns the status of the request that it makes. */
  async function submit(name) {
    const response = page.waitForResponse((each) => each.request().method() !== 'GET');
    await page.getByRole('dialog').or(page.getByRole('alertdialog')).getByRole('button', { name, exact: true }).click();
    return (await response).status();
  }
  return { page, errors, shows, link, picture, submit };
}

test('the example shows an outage, failed jobs and a schedule, and its buttons work', async () => {
  const example = startScript(
    new URL('../../build/examples/bull-board.js', import.meta.url),
    {},
    { env: { PORT: '0' } },
  );
  await expect.poll(() => example.lines.join() + example.stderr).toContain('Open http');
  const { page, errors, shows, link, picture } = await visit(
    /http:[^,]+/.exec(example.lines.find((line) => /^Open/.test(line)))[0],
  );
  await shows('orders (down)');
  await picture('overview.png');
  await link('orders (down)');
  await shows(/Backlog 2\d,\d{3}.* Forwarder down: .*503/);
  await link(/^waiting/i);
  await shows(/order"?: ?1,/);
  await picture('outage.png');

  await link('emails');
  await link(/^failed/i);
  await shows('No mail server takes user0@example.invalid');
  await picture('failed.png');
  await link(/^delayed/i);
  await shows('ada@example.com');
  const reminder = page.locator('[class^=card]', { hasText: 'ada@example.com' }).first();
  await reminder.locator(JOB_BUTTON).first().click();
  const promoted = page.waitForResponse(/\/promote$/);
  await page.getByRole('button', { name: 'Confirm' }).click();
  expect((await promoted).status()).toBe(204);
  await reminder.waitFor({ state: 'detached' });
  await link(/scheduler/i);
  await shows(/digest[\s\S]*0 7 \* \* \*/);
  await picture('schedules.png');

  expect(errors).toEqual([]);
  example.child.kill('SIGINT');
  expect([await example.ended, example.stderr]).toEqual([{ code: 0, signal: null }, '']);
});

test('markup in names, data, headers, errors and reasons stays text', async () => {
  const markup = (place) => `</script><b class="injected">${place}</b>`;
  const { store, url } = await openBoard();
  const queue = store.queue(markup('queue'));
  await pushDead(queue, [{ [markup('key')]: markup('value') }], new Error(markup('error')));
  await queue.schedule(markup('schedule'), { everyMs: 3_600_000 }, markup('tick'), { name: markup('tick name') });
  queue.push(Buffer.from(markup('bytes')), { name: markup('name'), headers: { a: markup('header') } });
  const broker = recordingDestination();
  broker.fail(new Error(markup('reason')));
  queue.forward(broker);

  const { page, errors, shows, link } = await visit(url);
  const showsText = async (...places) => {
    // Inside JSON, the quotes are escaped.
    for (const place of places) await shows(new RegExp(`</script><b class=\\\\?"injected\\\\?">${place}</b>`));
    expect(await page.locator('.injected').count()).toBe(0);
  };
  await showsText('queue');
  await link('queue</b>');
  await showsText('reason', 'name', 'bytes', 'error');
  await page.getByText('Options', { exact: true }).first().click();
  await page.getByText('Data', { exact: true }).last().click();
  await showsText('header', 'key', 'value');
  await link(/scheduler/i);
  await showsText('schedule', 'tick name');
  expect(errors).toEqual([]);
});

test('queues with awkward names open, also after a reload', async () => {
  const { store, url } = await openBoard();
  const names = ['100%', '%41', '~25', '..', 'a/b?c#d', '注文 📦', '__proto__', 'constructor'];
  names.push('App\\Jobs\\SendMail', '..\\..', 'end ', ' start', 'a;b=c&d+e', '"<{[|^`]}>', 'index.ejs', 'pause');
  for (const [index, name] of names.entries()) store.queue(name).push(`message ${index}`);
  const { page, errors, shows } = await visit(url);
  for (const [index, name] of names.entries()) {
    await page.getByRole('link', { name: name.trim(), exact: true }).last().click();
    await shows(`"message ${index}"`);
    await page.reload();
    await shows(`"message ${index}"`);
    await page.goBack();
  }
  expect(errors).toEqual([]);
}, 180_000);

test("the manual's code gives a board under a path", async () => {
  const folder = folderInPackage();
  const port = await freePort();
  writeFilesOf('docs/bull-board.md', folder, { 3000: port });
  const source = `process.chdir(${JSON.stringify(tempFolder())});
    await (await (await import('spillway')).open({ path: './data/outbox' })).queue('emails').push('hello');
    await import('${pathToFileURL(join(folder, 'board.mjs'))}');`;
  startScript(source);
  const url = `http://${LOOPBACK}:${port}/admin/queues/queue/emails`;
  await expect.poll(async () => (await fetch(url)).status).toBe(200);
  const { page, shows } = await visit(url);
  await shows('hello');
  expect(await page.locator(JOB_BUTTON).count()).toBe(0);
});

const HOUR_MS = 3_600_000;
const ALL_OPTIONS = {
  priority: -3,
  ttlMs: 2 * HOUR_MS,
  attempts: 7,
  group: 'g',
  headers: { a: 1 },
  dedupeKey: 'k',
  replace: true,
  dedupeMs: 5,
  keepResultsMs: 9,
};
/** What a copy has in common with its original. */
function essenceOf({ id, enqueuedAt, dueAt, expiresAt, attempts, error, failedAt, state, ...rest }) {
  return { ...rest, ttlMs: expiresAt && expiresAt - enqueuedAt };
}

/** The form checks its text after a pause in the typing, and only then would it block the button. */
const formChecked = (page) => page.waitForTimeout(1200);

test('the form adds a job with every option of push', async () => {
  const { store, url } = await openBoard();
  const queue = store.queue('q');
  const { page, errors, picture, submit } = await visit(`${url}/queue/q`);
  async function add(data, options) {
    await page.locator('main [aria-haspopup=menu]').first().click();
    await page.getByRole('menuitem', { name: 'Add job' }).click();
    await page.locator('.cm-content').nth(0).fill(JSON.stringify(data));
    await page.locator('.cm-content').nth(1).fill(JSON.stringify(options));
    await formChecked(page);
    await picture('form.png');
    return submit('Add');
  }
  const runAt = new Date(Date.now() + 3 * HOUR_MS);
  expect([await add({ n: 1 }, { ...ALL_OPTIONS, delayMs: HOUR_MS }), await add({ n: 2 }, { runAt })]).toEqual([
    200, 200,
  ]);
  const [first, second] = await queue.peek();
  const { attempts, ...same } = ALL_OPTIONS;
  expect(essenceOf(first)).toMatchObject({ ...same, maxAttempts: attempts, data: { n: 1 } });
  expect([first.dueAt - first.enqueuedAt, second.dueAt]).toEqual([HOUR_MS, runAt.getTime()]);

  expect(await add({ n: 3 }, { lifo: true })).toBe(500);
  await page.getByText('unknown option "lifo"').first().waitFor();
  expect(errors).toEqual([]);
});

test('"Duplicate" makes a true copy', async () => {
  const mask = (adapter, { name }) => name === 'masked' && adapter.setFormatter('data', () => ({ card: '****' }));
  const { store, url } = await openBoard({ onAdapter: mask });
  store.queue('options').push({ n: 1 }, { ...ALL_OPTIONS, name: 'n', delayMs: HOUR_MS });
  store.queue('masked').push({ card: '4242' });
  store.queue('large').pushEncoded([{ codec: 'json', bytes: Buffer.from('{"id":9007199254740993}') }]);
  store.queue('keys').push({ car: { constructor: 'Lotus' } });
  store
    .queue('tick')
    .pushEncoded([{ codec: 'json', bytes: Buffer.from('[1]'), schedule: { name: 's', tickAt: 5000 } }]);
  store.queue('zero').push(0, { name: 'two\nlines' });
  store.queue('packed', { codec: 'msgpack' }).push({ at: new Date(5) });
  store.queue('binary').push(Buffer.of(255, 0));
  store.queue('retried').push({ n: 2 });
  const consumer = store.queue('retried').consume(() => Promise.reject(new Error('No.')), { backoff: () => HOUR_MS });
  await expect.poll(async () => (await store.queue('retried').stats()).delayed).toBe(1);
  await consumer.close();

  const { page, errors, shows, picture, submit } = await visit(url);
  for (const name of ['options', 'masked', 'large', 'keys', 'tick', 'zero', 'packed', 'binary', 'retried']) {
    const queue = store.queue(name);
    const [original] = await queue.peek();
    await page.goto(`${url}/queue/${name}?status=${original.state}`);
    if (name === 'large') await shows('9007199254740993');
    await page
      .locator(JOB_BUTTON)
      .nth(original.state === 'delayed' ? 2 : 0)
      .click();
    await formChecked(page);
    await picture(`duplicate-${name}.png`);
    expect(await submit('Duplicate'), name).toBe(200);
    const copy = (await queue.peek()).find(({ id }) => id !== original.id);
    expect(essenceOf(copy)).toEqual(essenceOf(original));
    expect(copy.dueAt - copy.enqueuedAt).toBe(name === 'options' ? HOUR_MS : 0);
  }
  expect(errors).toEqual([]);
}, 180_000);

test('schedules with awkward names are removed', async () => {
  const { store, url } = await openBoard();
  const queue = store.queue('App\\Jobs');
  const names = ['.', '..', '~..', '100%', 'a/b\\c?', '__proto__'];
  for (const name of names) await queue.schedule(name, { everyMs: HOUR_MS }, 1);
  const { page, submit } = await visit(`${url}/job-schedulers`);
  for (let left = names.length; left > 0; left--) {
    await expect.poll(() => page.locator('tbody tr').count()).toBe(left);
    await page.locator('tbody tr').first().getByRole('button').last().click();
    expect(await submit('Confirm')).toBe(204);
    expect(await queue.schedules()).toHaveLength(left - 1);
  }
});

test('"Pause all" and "Resume all" also reach the queues that are not listed', async () => {
  const { store, url } = await openBoard({ maxQueues: 5 });
  for (const n of range(230)) store.queue(`q${n}`).push(n);
  const { page, submit } = await visit(url);
  for (const [name, expected] of [
    ['Pause all', 230],
    ['Resume all', 0],
  ]) {
    await page.locator('main [aria-haspopup=menu]').first().click();
    await page.getByRole('menuitem', { name }).click();
    expect(await submit('Confirm')).toBe(200);
    expect(Object.values((await store.stats()).queues).filter(({ paused }) => paused)).toHaveLength(expected);
  }
});

test('"Clean" leaves a job alone that has started since the page showed it', async () => {
  const { store, url } = await openBoard();
  const queue = store.queue('q');
  const id = queue.push('work');
  const { page, shows, picture, submit } = await visit(`${url}/queue/q?status=waiting`);
  await page.locator(JOB_BUTTON).last().click();
  const { signal } = await new Promise((started) => queue.consume((job) => new Promise(() => started(job))));
  expect(await submit('Confirm')).toBe(409);
  await shows('Job is currently active');
  await picture('clean.png');
  expect([(await queue.get(id)).state, signal.aborted]).toEqual(['active', false]);
});

test('a long reason does not push the backlog out of sight', async () => {
  const { store, url } = await openBoard({ description: 'Orders on their way to billing. '.repeat(10) });
  const broker = recordingDestination();
  broker.fail(new Error('The server said no and went on at length '.repeat(10)));
  store.queue('q').pushMany(range(1200));
  store.queue('q').forward(broker);
  const { shows, picture } = await visit(`${url}/queue/q`);
  await shows(/^Backlog 1,200, oldest [^·]*· Forwarder down: .*said no/m);
  await picture('reason.png');
});

test("a parent's page has its counts of children", async () => {
  const { store, url } = await openBoard();
  const id = store.queue('q').push('import', { children: range(4).map((value) => ({ queue: 'parts', value })) });
  (await store.queue('parts').pull().next()).value.ack();
  await expect.poll(async () => (await store.queue('q').get(id)).children.completed).toBe(1);
  const { page, errors, shows, picture } = await visit(`${url}/queue/q/${id}`);
  await shows('25%');
  await page.getByText('Progress', { exact: true }).click();
  await shows(/total"?: ?4[\s\S]*completed"?: ?1/);
  await picture('parent.png');
  expect(errors).toEqual([]);
});
