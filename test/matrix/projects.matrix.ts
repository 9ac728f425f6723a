/** The package in other people's frameworks and package managers. */
import { spawn } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { writeFilesOf } from '../docs/support.js';
import {
  expectJestRecipeToPass,
  expectSuiteToPass,
  IMPORTING,
  install,
  ONLINE,
  succeed,
  usePackage,
  WORKS,
} from '../package/support.js';
import { freePort } from '../support/ports.js';
import { run } from '../support/run.js';
import { tempFolder } from '../support/store.js';

const { scratch, source, tarball } = usePackage();

function writeProject(name, files) {
  const project = join(scratch, name);
  for (const [file, text] of Object.entries(files)) {
    mkdirSync(join(project, file, '..'), { recursive: true });
    writeFileSync(join(project, file), text);
  }
  return project;
}

/** A package manager's program, and the registry that npm uses. */
async function manager(name, spec) {
  const home = await install(join(mkdtempSync(join(scratch, name)), 'program'), spec);
  return [join(home, 'node_modules/.bin', name), (await succeed('npm', ['config', 'get', 'registry'], home)).trim()];
}

test('Jest 29', async () => {
  const project = await install(join(scratch, 'jest'), tarball, 'jest@29');
  await expectSuiteToPass(project, 'jest.case.cjs', 'npx', ['jest', '--testTimeout=30000']);
  await expectJestRecipeToPass(project);
});

test.each(['--turbopack', '--webpack'])('a standalone build of Next.js 16 with %s', async (bundler) => {
  const project = await install(join(scratch, `next${bundler}`), tarball, 'next@16', 'react', 'react-dom');
  writeFilesOf('docs/recipes/nextjs.md', project);
  await succeed('npx', ['next', 'build', bundler], project, { NEXT_TELEMETRY_DISABLED: '1' });
  const deployed = tempFolder();
  cpSync(join(project, '.next/standalone'), deployed, { recursive: true, verbatimSymlinks: true });
  rmSync(project, { recursive: true });
  const port = await freePort();
  const env = { PORT: `${port}`, HOSTNAME: '127.0.0.1', STORE_PATH: tempFolder() };
  const server = spawn(process.execPath, ['server.js'], { cwd: deployed, env, stdio: ['ignore', 'pipe', 'inherit'] });
  onTestFinished(() => server.kill('SIGKILL'));
  const request = { method: 'POST', body: '{"email":"ada"}' };
  await expect.poll(async () => (await fetch(`http://127.0.0.1:${port}/signup`, request)).status).toBe(202);
  await expect.poll(() => String(server.stdout.read())).toContain('Welcome, ada');
  server.kill('SIGTERM');
  await expect.poll(() => server.exitCode).not.toBe(null);
});

test("Yarn 4 with Plug'n'Play", async () => {
  const [yarn, registry] = await manager('yarn', '@yarnpkg/cli-dist@4');
  const settings = { npmRegistryServer: registry, enableTelemetry: false, enableGlobalCache: false };
  const project = writeProject('yarn with a space', {
    'package.json': JSON.stringify({ dependencies: { spillway: `file:${tarball}` } }),
    '.yarnrc.yml': JSON.stringify(settings),
    'main.mjs': IMPORTING,
  });
  await succeed(yarn, ['install', '--no-immutable'], project);
  expect(await run(yarn, ['node', 'main.mjs'], { cwd: project, env: { STORE: tempFolder() } })).toEqual(WORKS);
});

test('pnpm 10', async () => {
  const [pnpm] = await manager('pnpm', 'pnpm@10');
  const project = writeProject('pnpm', { 'package.json': '{}', 'main.mjs': IMPORTING });
  await succeed(pnpm, ['add', tarball], project);
  expect(await run(process.execPath, ['main.mjs'], { cwd: project, env: { STORE: tempFolder() } })).toEqual(WORKS);
});

test('pnpm 10 with a git URL says that the build must be allowed, and then works', async () => {
  const [pnpm] = await manager('pnpm', 'pnpm@10');
  const project = writeProject('pnpm from git', { 'package.json': '{}', 'main.mjs': IMPORTING });
  const { code, stdout } = await run(pnpm, ['add', '--loglevel=warn', `git+file://${source}`], {
    cwd: project,
    env: ONLINE,
  });
  const [setting] = /^onlyBuiltDependencies:\n.*spillway.*/m.exec(stdout) ?? [stdout];
  expect([code, setting]).toEqual([1, expect.stringMatching(/^onlyBuiltDependencies/)]);
  writeFileSync(join(project, 'pnpm-workspace.yaml'), setting);
  await succeed(pnpm, ['add', `git+file://${source}`], project);
  expect(await run(process.execPath, ['main.mjs'], { cwd: project, env: { STORE: tempFolder() } })).toEqual(WORKS);
});
