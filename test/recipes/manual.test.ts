/** The guide and the recipes, taken from their pages and run in a project that has installed the package. */
import { once } from 'node:events';
import { cpSync, mkdtempSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { blocksOf, brokenLinksOf, pagesIn, writeFilesOf } from '../docs/support.js';
import { install, succeed, usePackage } from '../package/support.js';
import { freePort, LOOPBACK } from '../support/ports.js';
import { ROOT, run } from '../support/run.js';
import { startScript } from '../support/script.js';
import { openStore, range, tempFolder } from '../support/store.js';

const TOOLS = [
  ...['express@5', 'ioredis@6', 'pm2@7', 'pino@10', 'prom-client@15', '@types/node@20'],
  ...['@nestjs/common@12', '@nestjs/core@12', '@nestjs/platform-express@12', 'reflect-metadata@0.2', 'rxjs@7'],
  ...['@opentelemetry/api@1', '@opentelemetry/sdk-trace-node@2', '@opentelemetry/instrumentation-http@0'],
];
const { scratch, tarball } = usePackage();
const project = join(scratch, 'project');

beforeAll(() => install(project, tarball, ...TOOLS), 300_000);

/** A folder with the page's files and `files`. `sh` runs the page's command that contains `part`. */
function follow(page, { ports = {}, files = {}, env = {} } = {}) {
  const folder = mkdtempSync(join(project, 'page-'));
  const command = writeFilesOf(`docs/${page}.md`, folder, ports);
  for (const [name, source] of Object.entries(files)) writeFileSync(join(folder, name), source);
  const start = (program, more = {}) =>
    startScript('', {}, { prefix: ['sh', '-c', `cd "${folder}" && exec ${program}`], env: { ...env, ...more } });
  return { folder, command, start, sh: (part) => succeed('sh', ['-c', command(part)], folder, env) };
}

function signUp(port, email) {
  const headers = { 'content-type': 'application/json', connection: 'close' };
  return fetch(`http://${LOOPBACK}:${port}/signup`, { method: 'POST', headers, body: JSON.stringify({ email }) });
}

test('everything that the installed manual links to is in the package', () => {
  const installed = join(project, 'node_modules/spillway');
  expect(pagesIn(installed).sort()).toEqual(pagesIn(ROOT).sort());
  expect(pagesIn(installed).flatMap((page) => brokenLinksOf(installed, page))).toEqual([]);
});

test('the guide', async () => {
  const { command, start, sh } = follow('guide', { ports: { 3000: await freePort(), 6380: await freePort() } });
  const startRedis = () => start(command('redis-server'));
  const startService = async () => {
    const service = start(command('node server.mjs'));
    await service.printed('listening');
    return service;
  };
  const [ada, grace] = ['{"to":"ada@example.com"}\n', '{"to":"grace@example.com"}\n'];
  const stopRedis = (redis) => Promise.all([sh('shutdown'), redis.ended]);

  let redis = startRedis();
  let service = await startService();
  expect(JSON.parse(await sh('ada@')).id).toMatch(/^\d{11}-/);
  await expect.poll(() => sh('lrange')).toBe(ada);

  await stopRedis(redis);
  expect(JSON.parse(await sh('grace@')).id).toMatch(/^\d{11}-/);
  await expect.poll(() => service.lines.at(-1)).toMatch(/^emails is down: /);
  await service.kill();
  service = await startService();
  await expect.poll(() => sh('spillway stats')).toMatch(/^emails +down +1 +0 +0 [\s\S]*ECONNREFUSED/m);
  const headings = (output) => /^QUEUE .*/m.exec(output)[0].split(/ +/);
  expect(headings(await sh('spillway stats'))).toEqual(headings(readFileSync(join(ROOT, 'docs/guide.md'), 'utf8')));

  redis = startRedis();
  await service.printed('emails is up');
  expect(await sh('lrange')).toBe(ada + grace);
  service.child.kill('SIGINT');
  expect([await service.ended, service.stderr]).toEqual([{ code: 0, signal: null }, '']);
  expect(service.lines.at(-1)).toBe('stopped; messages kept: 0');

  await stopRedis(redis);
  service = await startService();
  await sh('ada@');
  service.child.kill('SIGTERM');
  expect([await service.ended, service.lines.at(-1)]).toEqual([{ code: 0, signal: null }, 'stopped; messages kept: 1']);
  startRedis();
  await startService();
  await expect.poll(() => sh('lrange')).toBe(ada + grace + ada);
});

test.each(['commonjs', 'module'])('NestJS as %s runs a job, and a shutdown waits for it', async (type) => {
  const port = await freePort();
  const decorators = { experimentalDecorators: true, emitDecoratorMetadata: true };
  const compilerOptions = { ...decorators, strict: true, module: 'nodenext', types: ['node'], skipLibCheck: true };
  const files = {
    'package.json': JSON.stringify({ type }),
    'tsconfig.json': JSON.stringify({ compilerOptions: { ...compilerOptions, target: 'es2023' } }),
    'mailer.ts': `export class Mailer {
      async send(to: string) {
        const stopping = new Promise((resolve) => process.once('SIGTERM', () => setTimeout(resolve, 200)));
        console.log('sending');
        await stopping;
        console.log('sent to', to);
      }
      onApplicationShutdown() { console.log('released'); }
    }`,
  };
  const { folder, start } = follow('recipes/nestjs', { ports: { 3000: port }, files });
  await succeed(join(ROOT, 'node_modules/.bin/tsc'), [], folder);
  const app = start('node main.js');
  await expect.poll(async () => (await signUp(port, 'ada')).status).toBe(201);
  await app.printed('sending');
  app.child.kill('SIGTERM');
  await app.ended;
  expect([app.lines.slice(-2), app.stderr]).toEqual([['sent to ada', 'released'], '']);
  const { store } = await openStore({ path: join(folder, 'data/jobs') });
  expect(await store.queue('emails').stats()).toMatchObject({ waiting: 0, totals: { delivered: 1, retried: 0 } });
});

test('PM2 reloads from old code to new under load, and every job runs once', async () => {
  const port = await freePort();
  // Discrete mode keeps PM2 from asking its makers for a newer version.
  const quiet = { PM2_DISCRETE_MODE: 'true', PM2_DISABLE_VERSION_CHECK: 'true' };
  const env = { ...quiet, PM2_HOME: tempFolder(), STORE_PATH: tempFolder() };
  const mail = `import { appendFileSync } from 'node:fs';
    export async function sendEmail([to]) {
      appendFileSync('sent', to + '\\n');
      await new Promise((resolve) => setTimeout(resolve, 100));
    }`;
  const { folder, sh } = follow('recipes/pm2', { ports: { 3000: port }, env, files: { 'mail.mjs': mail } });
  onTestFinished(() => succeed('npx', ['pm2', 'kill'], folder, env));
  await sh('pm2 start');

  const { code: diff } = blocksOf('docs/recipes/pm2.md').find(({ language }) => language === 'diff');
  const [before, after] = [/^\+.*\n|^./gm, /^-.*\n|^./gm].map((other) => diff.replace(other, ''));
  const server = join(folder, 'server.mjs');
  writeFileSync(server, readFileSync(server, 'utf8').replace(before, after));

  const accepted = [];
  const request = async () => {
    const email = String(accepted.length);
    expect((await signUp(port, email)).status).toBe(202);
    accepted.push(email);
  };
  await request();
  let isReloading = true;
  const reloaded = sh('pm2 reload').finally(() => {
    isReloading = false;
  });
  while (isReloading) await Promise.all([request(), new Promise((resolve) => setTimeout(resolve, 10))]);
  await reloaded;
  await request();

  const { store } = await openStore({ path: env.STORE_PATH });
  for (const queue of [store.queue('emails'), store.queue('emails.v2')]) {
    await queue.onEmpty();
    const { totals } = await queue.stats();
    expect(totals.pushed).toBeGreaterThan(0);
    expect(totals).toMatchObject({ delivered: totals.pushed, retried: 0, dead: 0 });
  }
  expect(readFileSync(join(folder, 'sent'), 'utf8').trim().split('\n').sort()).toEqual(accepted.sort());
});

test('pino keeps every line through a kill, and never throws', async () => {
  const received = [];
  const collector = createServer(async (request, response) => {
    received.push(
      ...(await text(request))
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line).msg),
    );
    response.end();
  }).listen(0, LOOPBACK);
  onTestFinished(() => collector.close());
  await once(collector, 'listening');
  const files = {
    'killed.mjs': `import { logger } from './logger.mjs';
      for (let n = 0; n < 1000; n++) logger.info('line ' + n);
      logger.info('half \\ud83d');
      process.kill(process.pid, 'SIGKILL');`,
    'next.mjs': `import { logger, store } from './logger.mjs';
      await store.queue('logs').onEmpty();
      await store.close();
      logger.info('too late');`,
  };
  const { start } = follow('recipes/pino', {
    files,
    env: { LOGS_URL: `http://${LOOPBACK}:${collector.address().port}` },
  });
  expect(await start('node killed.mjs').ended).toMatchObject({ signal: 'SIGKILL' });
  const next = start('node next.mjs');
  expect([await next.ended, JSON.parse(next.stderr).msg]).toEqual([{ code: 0, signal: null }, 'too late']);
  expect(received).toEqual([...range(1000).map((n) => `line ${n}`), expect.stringMatching(/^half .$/)]);
});

test('OpenTelemetry follows a request to each attempt of its job, in another process', async () => {
  const port = await freePort();
  const { folder, start } = follow('recipes/opentelemetry');
  cpSync(new URL('fixtures/traced-service.mjs', import.meta.url), join(folder, 'service.mjs'));
  const [web, worker] = [start('node service.mjs', { PORT: port }), start('node service.mjs', { PORT: '' })];
  await expect.poll(async () => (await signUp(port, 'ada')).status).toBe(200);
  await expect.poll(() => [web.lines.length, worker.lines.length, worker.stderr]).toEqual([1, 5, '']);

  const { traceId, spanId } = JSON.parse(web.lines[0]);
  const [, untraced, failed, send, retried] = worker.lines.map((line) => JSON.parse(line));
  expect(failed).toMatchObject({ name: 'process emails', traceId, parent: spanId, status: 2 });
  expect(retried).toMatchObject({ name: 'process emails', traceId, parent: spanId, status: 0 });
  expect(send).toMatchObject({ name: 'send traced', traceId, parent: retried.spanId });
  expect([untraced.name, untraced.parent]).toEqual(['process emails', undefined]);
});

test.each([
  ['PROMETHEUS_CONTENT_TYPE', 'prometheus_client.parser'],
  ['OPENMETRICS_CONTENT_TYPE', 'prometheus_client.openmetrics.parser'],
])("prom-client with %s gives what Prometheus's own %s reads", async (contentType, parser) => {
  const port = await freePort();
  const server = `import express from 'express';
    import { collectDefaultMetrics, Counter, register, Registry } from 'prom-client';
    import { open } from 'spillway';
    import { metricsHandler } from './metrics.mjs';
    const store = await open({ path: 'data' });
    store.queue('a"b\\\\').push(1);
    register.setContentType(Registry.${contentType});
    collectDefaultMetrics();
    new Counter({ name: 'signups_total', help: 'Sign-ups.' }).inc(2);
    express().get('/metrics', metricsHandler(register, store)).listen(${port}, '${LOOPBACK}', () => console.log('up'));`;
  await follow('recipes/prom-client', { files: { 'server.mjs': server } })
    .start('node server.mjs')
    .printed('up');
  const input = await (await fetch(`http://${LOOPBACK}:${port}/metrics`)).text();
  const parse = `import json, sys
from ${parser} import text_string_to_metric_families as parse
print(json.dumps([[f.type, s.name, s.labels, str(s.value)] for f in parse(sys.stdin.read()) for s in f.samples]))`;
  const { stdout, stderr } = await run('/usr/bin/python3', ['-c', parse], { input });
  expect(stderr).toBe('');
  const samples = JSON.parse(stdout).map(([type, name, labels, value]) => [type, name, labels, Number(value)]);
  expect(samples).toContainEqual(['counter', 'signups_total', {}, 2]);
  expect(samples).toContainEqual(['counter', 'spillway_pushed_total', { queue: 'a"b\\' }, 1]);
});
