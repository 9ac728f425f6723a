// Makes the golden store of the current format: node test/wal/golden/make.mjs
// Run it once, when the format's number is raised. The stores of earlier formats stay as they are.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { open, UnrecoverableError } from 'spillway';
import { FORMAT_VERSION } from '../../../dist/base/format.js';
import { Kind, PLAIN_HEADER_BYTES, queueKeyOf, writeEnvelope } from '../../../dist/ring/envelope.js';
import { Producer } from '../../../dist/ring/producer.js';

const CENTURY_MS = 100 * 365 * 86_400_000;
const path = mkdtempSync(join(tmpdir(), 'spillway-golden-'));
const store = await open({ path, maxBytes: 5_000_000, laneBytes: 65_536 });
store.on('dead', () => {});
const jobs = store.queue('jobs');
jobs.pushMany(['done', 'dead', 'waiting']);
const consumer = jobs.consume(({ data }) => {
  if (data !== 'dead') return;
  consumer.pause();
  throw new UnrecoverableError('golden failure');
});
await new Promise((resolve) => store.once('dead', resolve));
await consumer.close();
await jobs.pause();
jobs.push('delayed', { delayMs: CENTURY_MS });
jobs.push({ to: 'Zoë' }, { priority: -1, ttlMs: CENTURY_MS, name: 'mail', headers: { trace: '1' } });
store.queue('mixed', { codec: 'msgpack' }).push(new Date(0));
store.queue('mixed', { codec: 'raw' }).push('p'.repeat(20_000));
store.queue('mixed').push(Uint8Array.of(1, 2, 3));
await store.close();

// With no engine, these stay in a lane and a side file.
const producer = new Producer(path, 65_536, () => {});
for (const body of ['in lane.', 's'.repeat(40_000)]) {
  const length = PLAIN_HEADER_BYTES + body.length;
  const fill = (_, region, offset) => writeEnvelope(region, offset, queueKeyOf('mixed'), 0, Kind.raw, undefined, body);
  producer.writeChain({ lengths: [length], fill }, length, 0);
}
producer.close();

const archive = fileURLToPath(new URL(`./format-${FORMAT_VERSION}.tar.gz`, import.meta.url));
execFileSync('tar', [
  '-czf',
  archive,
  '--exclude=*.sock',
  '--exclude=*lock',
  '--owner=0',
  '--group=0',
  '--numeric-owner',
  '-C',
  path,
  '.',
]);
rmSync(path, { recursive: true });
