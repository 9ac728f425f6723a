import { expect, test } from 'vitest';
import { audit } from '../../soak/replacements/audit.js';
import { run } from '../support/run.js';

test('replaced instances hand on a batch in doubt and a half-taken backlog, and lose or repeat nothing', async () => {
  const flags = ['--replacements=2', '--instances=2', '--seed=1'];
  const { code, stdout, stderr } = await run(process.execPath, ['build/soak/main.js', ...flags]);
  expect(code, stdout + stderr).toBe(0);
  expect(stdout).toMatch(/^handed over: .* [1-9]\d* messages in doubt, [1-9]\d* half-taken parts/m);
}, 120_000);

const pushed = (...keys) => keys.map((key) => ({ is: 'pushed', key, id: key }));
const arrived = (...keys) => keys.map((key) => ({ key, id: key, sentBy: 'a', sentAt: 5 }));
const added = (plan, key = 'a:0') => ({ is: 'added', key, id: key, plan, by: 'a' });
const left = (state) => ({ is: 'left', key: 'a:0', id: 'a:0', state });
const ran = ({ key = 'a:0', attempt = 1, at = 0, ...chore } = {}) => {
  const times = { at, endedAt: at + 10, startedMs: 1000 };
  return { is: 'ran', id: key, chore: { key, notBeforeMs: 0, ...chore }, attempt, by: 'b', ...times };
};
const inGroup = (...starts) =>
  starts.flatMap((at, number) => [added('plain', `a:${number}`), ran({ key: `a:${number}`, group: 'g', at })]);

test.each([
  ['nothing', [...pushed('a:2', 'a:3', 'b:0'), ...inGroup(0, 10)], arrived('b:0', 'a:2', 'a:3')],
  ['messages lost', pushed('a:0'), []],
  ['messages repeated', pushed('a:0'), arrived('a:0', 'a:0')],
  ['messages reordered', pushed('a:0', 'a:1'), arrived('a:1', 'a:0')],
  ['ids changed', pushed('a:0'), [{ key: 'a:0', id: 'new' }]],
  ['jobs lost', [added('flaky'), ran()], []],
  ['jobs lost', [added('doomed'), ran()], []],
  ['jobs repeated', [added('doomed'), ran(), ran({ at: 20 }), left('dead')], []],
  ['jobs misplaced', [added('flaky'), ran(), ran({ at: 20 })], []],
  ['jobs misplaced', [added('parked'), left('waiting')], []],
  ['jobs early', [added('plain'), ran({ notBeforeMs: 2000 })], []],
  ['groups out of order', inGroup(20, 0), []],
  ['groups out of order', inGroup(0, 5), []],
])('the audit of replacements finds %s', (fault, facts, arrivals) => {
  const found = Object.entries(audit(facts, arrivals).faults).filter(([, count]) => count > 0);
  expect(found).toEqual(fault === 'nothing' ? [] : [[fault, 1]]);
});

test('a message was in doubt only if another instance sent it after it had arrived', () => {
  const inDoubt = (by, at) =>
    audit([{ is: 'sent', by, times: [['a:0', at]] }], arrived('a:0'))['handed over']['messages in doubt'];
  expect([inDoubt('b', 6), inDoubt('b', 4), inDoubt('a', 6)]).toEqual([1, 0, 0]);
});
