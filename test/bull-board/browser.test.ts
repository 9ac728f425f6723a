import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { type Browser, chromium } from 'playwright-core';
import { recordingDestination } from 'spillway/testing';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { folderInPackage, writeFilesOf } from '../docs/support.js';
import { freePort, LOOPBACK } from '../support/ports.js';
import { startScript } from '../support/script.js';
import { tempFolder } from '../support/store.js';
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
  return { page, errors, shows, link };
}

test('the example shows an outage, failed jobs and a schedule, and its buttons work', async () => {
  const example = startScript(
    new URL('../../build/examples/bull-board.js', import.meta.url),
    {},
    { env: { PORT: '0' } },
  );
  await expect.poll(() => example.lines.join() + example.stderr).toContain('Open http');
  const { page, errors, shows, link } = await visit(
    /http:[^,]+/.exec(example.lines.find((line) => /^Open/.test(line)))[0],
  );
  const picture = (name) => process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, name) });
  await shows('orders (down)');
  await picture('overview.png');
  await link('orders (down)');
  await shows(/Forwarder down: .*503.* backlog 2\d,\d{3}/);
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

test('queues with awkward names open', async () => {
  const { store, url } = await openBoard();
  const names = ['100%', '%41', '~25', '..', 'a/b?c#d', '注文 📦', '__proto__', 'constructor'];
  for (const [index, name] of names.entries()) store.queue(name).push(`message ${index}`);
  const { page, errors, shows } = await visit(url);
  for (const [index, name] of names.entries()) {
    await page.getByRole('link', { name, exact: true }).last().click();
    await shows(`message ${index}`);
    await page.goBack();
  }
  expect(errors).toEqual([]);
});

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
