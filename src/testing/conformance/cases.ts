import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import {
  boolean,
  callable,
  checkOptions,
  either,
  integer,
  invalidOption,
  object,
  required,
  rule,
  text,
} from '../../base/options.js';
import type { ConformanceCase, ConformanceTest, DestinationDescription } from './description.js';
import { isDrained, Trial } from './trial.js';

type Case = Readonly<{ name: string; steps(trial: Trial, description: DestinationDescription): Promise<void> }>;

/** More than a send with a handshake and a transaction has. */
const LOST_REPLIES_MAX = 12;
/** More than the forwarder buries with nothing delivered. */
const REFUSED_COUNT = 12;
/** The largest message must pass on its own. */
const REQUEST_MIN_BYTES = 20_000;

const CASES: Readonly<Record<ConformanceCase, Case>> = {
  outage: {
    name: 'an outage is reported and loses nothing',
    async steps(trial) {
      trial.network.goDown();
      trial.start();
      // Before the first connection, and with one open.
      for (let round = 0; round < 2; round++) {
        trial.network.goDown();
        trial.push(20);
        await expectFailure(trial, 'down', 'the server was away');
        trial.network.repair();
        await trial.drained();
      }
      await trial.checkArrivals(false);
    },
  },

  kill: {
    name: 'a kill during a send, or just after it, loses nothing',
    async steps(trial) {
      trial.push(5);
      trial.start();
      await trial.drained();
      trial.network.loseReply(1, () => void trial.kill());
      trial.push(20);
      await trial.until('a reply through the proxy', () => !trial.isForwarding);
      trial.push(20);
      trial.start({ diesAfterSend: true });
      await trial.until('a send to succeed', () => !trial.isForwarding);
      trial.start();
      await trial.checkArrivals(true);
    },
  },

  lostReply: {
    name: 'a lost reply loses nothing, whichever it is',
    async steps(trial) {
      trial.push(1);
      trial.start();
      await trial.drained();
      for (let number = 1; number <= LOST_REPLIES_MAX; number++) {
        trial.network.loseReply(number);
        trial.push(3);
        await trial.drained();
        if (!trial.network.repair()) continue;
        assert.ok(number > 1, 'The send resolved with no reply through the proxy.');
        break;
      }
      await trial.checkArrivals(true);
    },
  },

  poison: {
    name: 'a poison message becomes a dead letter, and the rest arrive',
    async steps(trial, { poison }) {
      trial.push(10);
      const id = trial.queue.push(poison);
      trial.push(10);
      trial.start();
      await trial.checkArrivals(true, [id]);
    },
  },

  refusals: {
    name: 'a run of refusals blocks and buries only a few, until a message behind them arrives',
    async steps(trial, { poison }) {
      const ids = Array.from({ length: REFUSED_COUNT }, () => trial.queue.push(poison));
      trial.start();
      await expectFailure(trial, 'blocked', 'none had been delivered');
      trial.push(10);
      await trial.checkArrivals(true, ids);
    },
  },

  oversizedBatch: {
    name: 'the largest batch arrives',
    async steps(trial, { maxRequestBytes }) {
      if (maxRequestBytes) trial.network.limitRequests(maxRequestBytes);
      trial.push(240, 10_000);
      trial.push(500);
      trial.start({ forward: { batchSize: 100_000 } });
      await trial.checkArrivals(true);
      assert.ok(!maxRequestBytes || trial.network.hasCutRequest, 'No request exceeded maxRequestBytes. Lower it.');
    },
  },

  wrongPassword: {
    name: 'a wrong password blocks, loses nothing and appears in no output',
    async steps(trial) {
      const wrongPassword = `wrong${randomBytes(9).toString('hex')}`;
      trial.push(5);
      trial.start({ wrongPassword });
      await expectFailure(trial, 'blocked', 'the password was wrong');
      const output = await trial.output();
      // In base64 its spelling depends on how much comes before it.
      const encoded = [0, 1, 2].map((skip) => btoa(wrongPassword.slice(skip, skip + 18)));
      const shown = [wrongPassword, ...encoded].find((spelling) => output.includes(spelling));
      assert.ok(
        !shown,
        `The password is shown: ${output.slice(Math.max(0, output.indexOf(shown ?? '') - 100)).slice(0, 200)}`,
      );
      trial.start();
      await trial.checkArrivals(false);
    },
  },
};

const RULES = {
  module: required(either(text, object)),
  exportName: text,
  execArgv: rule('an array', Array.isArray),
  target: required(callable),
  poison: rule('a value', () => true),
  maxRequestBytes: integer(REQUEST_MIN_BYTES),
  ordered: boolean,
  skip: object,
  timeoutMs: integer(1),
};

/** The tests that every destination should pass, to hand to any test runner. */
export function conformanceTests(description: DestinationDescription): ConformanceTest[] {
  checkOptions('conformanceTests', description, RULES);
  const { skip = {} } = description;
  const keys = Object.keys(CASES) as ConformanceCase[];
  checkOptions('conformanceTests: skip', skip, Object.fromEntries(keys.map((key) => [key, text])));
  if (description.poison === undefined && !skip.poison) {
    throw invalidOption('conformanceTests: give poison, or the reason why there is none as skip.poison.');
  }
  const reasons = { ...skip, refusals: skip.refusals ?? skip.poison };
  return keys.map((key) => ({
    name: CASES[key].name,
    skip: reasons[key],
    async run() {
      if (!reasons[key]) await Trial.run(description, (trial) => CASES[key].steps(trial, description));
    },
  }));
}

async function expectFailure(trial: Trial, state: 'down' | 'blocked', although: string): Promise<void> {
  const what = `the state '${state}'`;
  const stats = await trial.until(what, (now) => now.forwarder?.state === state || isDrained(now));
  assert.ok(!isDrained(stats), `The messages left the queue although ${although}.`);
}
