import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { freePort, LOOPBACK } from './ports.js';
import { run } from './run.js';

/** librdkafka's mock cluster, which lives inside a `kcat` for as long as its input is open. Call `dispose` at the end. */
export async function startMockKafka(brokerCount = 1) {
  // The mock takes the place of this address.
  const args = [
    '-P',
    '-b',
    `${LOOPBACK}:${await freePort()}`,
    '-t',
    'keep',
    '-X',
    `test.mock.num.brokers=${brokerCount}`,
  ];
  const child = spawn('kcat', args);
  const closed = once(child, 'close');
  const announced = new Promise<string[]>((resolve) => {
    createInterface({ input: child.stderr }).on('line', (line) => {
      const found = /replaced with (\S+)/.exec(line);
      if (found) resolve(found[1].split(','));
    });
  });
  const brokers = await Promise.race([announced, closed.then(() => Promise.reject(new Error('kcat ended.')))]);
  return { brokers, dispose: () => child.kill('SIGKILL') && closed };
}

/** What `kcat` finds in a topic. Each partition's records are in order. */
export async function recordsIn(brokers: readonly string[], topic: string) {
  const args = ['-C', '-b', brokers.join(), '-t', topic, '-J', '-e', '-q', '-X', 'fetch.wait.max.ms=10'];
  const { code, stdout, stderr } = await run('kcat', args);
  if (code !== 0) throw new Error(stderr);
  return stdout
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line));
}
