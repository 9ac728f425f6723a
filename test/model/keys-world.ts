/**
 * Groups, dedupe keys, results, schedules and the calls by id, against a model in plain lists. The model does not say
 * which job is handed out, only which may be: it is told of each start, and checks that none is withheld for good.
 */
import assert from 'node:assert/strict';
import { CellState, SERIAL_LIMIT } from '../../dist/ipc/board.js';
import { delayOptions, readMessages as read, statsCall } from './rig.js';
import { TICKS, Ticks } from './ticks.js';
import { WaitingResults } from './waiting-results.js';

const queue = 'jobs';
export const SCHEDULE_NAMES = ['tick', 'tock'];
const MAX_CONCURRENCY = 5;
const LIVE = ['waiting', 'delayed', 'active'];
const FAILURE = { name: 'Error', message: 'no' };

function finish(board, { cell, serial }, isKept) {
  if (!board.move(cell, serial, CellState.STARTED, isKept ? CellState.DONE_KEPT : CellState.DONE))
    board.release(cell, serial);
}

export class KeysWorld {
  reached = new Set();
  #rig;
  #clients;
  #doom;
  #messages = [];
  #joinCount = 0;
  #deduplicatedCount = 0;
  #ticks = new Ticks(this.reached);
  #results;
  #keepMs;

  constructor(rig, keepMs) {
    this.#keepMs = keepMs;
    this.#results = new WaitingResults(rig, queue, this.reached);
    this.#rig = rig;
    this.#clients = [1, 2].map((pid) => this.#connect(pid));
  }

  push({ count, bodyBytes, options }) {
    const { dedupeKey, replace, dedupeMs, delayMs, delayForm, lifeMs, ...rest } = options;
    const now = this.#rig.wallMs;
    const given = { ...rest, ...delayOptions(delayMs, now, delayForm), ttlMs: lifeMs ? delayMs + lifeMs : undefined };
    // With attempts of its own, a job is known not to have died on its last, and so goes on absorbing.
    if (dedupeKey) Object.assign(given, { dedupeKey, replace, dedupeMs, attempts: 1000 });
    for (let made = 0; made < count; made++) {
      const id = this.#rig.push(this.#clients[0], queue, bodyBytes, given);
      const times = { dueAt: now + delayMs, expiresAt: now + (given.ttlMs ?? Infinity), pushedAt: now };
      const untilAt = given.dedupeMs ? now + dedupeMs : 0;
      if (id) this.#messages.push({ id, ...given, ...times, delayMs, untilAt, state: 'lane', attempts: 0 });
    }
    this.#call('flush', {});
  }

  moveClock({ byMs }) {
    this.#rig.wallMs += byMs;
    this.#call('flush', {});
  }

  crash({ moment }) {
    if (moment === 'between') this.#rig.restart();
    else this.#doom = moment;
  }

  die({ who }) {
    const client = this.#clients[who];
    this.#rig.kill(client);
    for (const { message } of client.running) {
      this.#comeBack(message, { state: 'waiting', attempts: undefined });
    }
    this.#clients[who] = this.#connect(client.pid);
    this.#call('flush', {});
  }

  /** Finishes `endCount` jobs, takes what it can get, and starts `count` of its offers. */
  work({ who, count, endCount = 0 }) {
    const client = this.#clients[who];
    const { holder, pid, board } = client;
    const ended = client.running.slice(0, endCount);
    client.running = client.running.filter((lease) => !ended.includes(lease));
    for (const lease of ended) finish(board, lease, this.#keepMs > 0);
    for (const { message } of ended) if (message.state === 'active') Object.assign(message, this.#completion());
    const settings = {
      attempts: 1000,
      maxPerSecond: Infinity,
      maxConcurrency: MAX_CONCURRENCY,
      keepResultsMs: this.#keepMs,
    };
    const reply = this.#call('takeJobs', { queue, consumer: 1, holder, pid, count: 3, concurrency: 99, ...settings });
    for (const [index, { id }] of read(reply).entries()) {
      const message = this.#messages.find((each) => each.id === id);
      client.offers.push({ message, cell: reply.cells[index], serial: (reply.serial + index) % SERIAL_LIMIT });
    }
    for (const lease of client.offers.splice(0, count)) {
      if (!board.move(lease.cell, lease.serial, CellState.OFFERED, CellState.STARTED)) continue;
      assert.equal(lease.message.state, 'waiting');
      assert.equal(this.#firstOf(lease.message), lease.message, 'only the first of a group runs');
      const isOfGroup = ({ message }) => message.group === lease.message.group;
      const others = this.#clients.flatMap(({ running }) => running.filter(isOfGroup));
      assert.ok(!lease.message.group || others.length === 0, 'a group waits for a cancelled handler');
      lease.message.state = 'active';
      client.running.push(lease);
    }
    assert.ok(this.#in('active').length <= MAX_CONCURRENCY);
  }

  endJob({ who, pick, outcome }) {
    const client = this.#clients[who];
    const { running, board } = client;
    const [lease] = running.splice(pick % running.length, 1);
    if (!lease) return;
    const { cell, serial, message } = lease;
    const now = this.#rig.wallMs;
    const attempts = message.attempts === undefined ? undefined : message.attempts + 1;
    const completed = this.#completion();
    const isReported = outcome !== 'done' && (outcome !== 'value' || this.#keepMs > 0);
    const value = Uint8Array.of(pick);
    const [name, request, changes] = {
      done: ['flush', {}, completed],
      value: isReported
        ? ['finishJob', { cell, serial, keepResultsMs: this.#keepMs, value }, { ...completed, value: pick }]
        : ['flush', {}, completed],
      retry: [
        'failJob',
        { cell, serial, failure: FAILURE, retryInMs: 1000 },
        { state: 'delayed', dueAt: now + 1000, attempts },
      ],
      bury: ['failJob', { cell, serial, failure: FAILURE }, { state: 'dead', attempts }],
      postpone: ['postponeJob', { cell, serial, delayMs: 1000 }, { state: 'delayed', dueAt: now + 1000 }],
    }[outcome];
    if (!isReported) finish(board, lease, this.#keepMs > 0);
    this.#call(name, request, () => this.#comeBack(message, changes));
  }

  cancel({ pick, state, dedupeKey }) {
    const { id = 'none' } = this.#choose(state, pick) ?? {};
    const apply = () => {
      const chosen = dedupeKey ? this.#holders(dedupeKey) : this.#in(...LIVE, 'dead').filter((each) => each.id === id);
      for (const message of chosen) this.#remove(message, `cancelled while ${message.state}`);
      return chosen.length > 0;
    };
    this.#call('cancel', { queue, job: dedupeKey ? { dedupeKey } : { id } }, apply, true);
  }

  awaitResult({ pick, state }) {
    const message = this.#choose(state, pick);
    // The result of a duplicate is another job's, which the simulator checks.
    if (!message || ['absorbed', 'key taken'].includes(message.removal)) return;
    this.#results.ask(message);
    this.#call('flush', {});
  }

  promote({ pick }) {
    const message = this.#in('delayed')[pick] ?? this.#messages[pick];
    const apply = () => message.state === 'delayed' && !!Object.assign(message, { state: 'waiting' });
    if (message) this.#call('promote', { queue, id: message.id }, apply, true);
  }

  /** Whether a letter that finds its key held becomes a holder too is left open, so this tries no such thing. */
  retryDead() {
    const keys = this.#in('dead', 'waiting', 'delayed').flatMap(({ dedupeKey }) => dedupeKey ?? []);
    if (new Set(keys).size < keys.length) return;
    this.#call('sweep', { queue, action: 'revive', state: 'dead' }, () => {
      for (const message of this.#in('dead'))
        Object.assign(message, { state: 'waiting', attempts: 0, expiresAt: Infinity, joined: ++this.#joinCount });
    });
  }

  purge({ state }) {
    let from: number[] | undefined;
    do {
      if (this.#doom) this.#call('flush', {});
      from = this.#rig.turn(['sweep', { queue, action: 'purge', state, from }])[0].next;
    } while (from);
    for (const message of this.#in(state)) {
      this.#remove(message, 'purged');
    }
    this.#call('flush', {});
  }

  schedule(step) {
    this.#call(...Ticks.callOf(step), () => this.#ticks.declare(step, this.#rig.wallMs), true);
  }

  /** One healthy consumer must be able to finish all that is left, and then nothing may stay behind. */
  drain() {
    for (const name of SCHEDULE_NAMES) this.schedule({ name });
    for (const who of [0, 1]) this.die({ who });
    for (let round = 0; this.#in(...LIVE).length > 0; round++) {
      assert.ok(round < 1000, 'the queue drains');
      if (this.#in('delayed').length > 0) this.moveClock({ byMs: 10_000 });
      this.work({ who: 0, count: 99 });
      while (this.#clients[0].running.length > 0) this.endJob({ who: 0, pick: 0, outcome: 'done' });
    }
    this.purge({ state: 'dead' });
    for (let pass = 0; pass < 2; pass++) this.moveClock({ byMs: 10_000_000 });
    assert.equal(this.#rig.turn(statsCall(queue))[0].queues[0][1].usedBytes, 0);
    assert.deepEqual(this.#rig.verify().problems, []);
    const leftOver = [...this.#rig.rows.keysFrom([15])].filter(
      (key) => key[1] !== this.#clients[0].pusherOf(TICKS).queue.key,
    );
    assert.deepEqual(leftOver, []);
  }

  #connect(pid) {
    return Object.assign(this.#rig.connect(pid), { offers: [], running: [] });
  }

  #completion() {
    return { state: 'completed', isDone: true, isKept: this.#keepMs > 0, keptUntil: this.#rig.wallMs + this.#keepMs };
  }

  /** A job that was replaced while it ran does not run again. */
  #comeBack(message, changes) {
    if (message.state !== 'active') return;
    if (!message.isReplaced || !LIVE.includes(changes.state))
      return Object.assign(message, changes, { isReplaced: false });
    this.#deduplicatedCount++;
    this.#remove(message, 'replaced while it ran');
  }

  #in(...states) {
    return this.#messages.filter(({ state }) => states.includes(state));
  }

  /** One in that state if there is any, or else a recent one. */
  #choose(state, pick) {
    const candidates = this.#in(state);
    return candidates[pick % candidates.length] ?? this.#messages.at(-1 - pick);
  }

  #holders(dedupeKey) {
    return dedupeKey ? this.#in(...LIVE).filter((message) => message.dedupeKey === dedupeKey) : [];
  }

  #firstOf(message) {
    const { group } = message;
    const members = this.#in(...LIVE).filter((each) => each.group === group);
    return group ? members.sort((left, right) => left.joined - right.joined)[0] : message;
  }

  #remove(message, how) {
    this.reached.add(how);
    Object.assign(message, { state: 'gone', removal: how, untilAt: 0 });
  }

  #admit(message) {
    const { dedupeKey, replace, pushedAt, delayMs } = message;
    const waiting = this.#holders(dedupeKey).filter(({ state }) => state !== 'active');
    const isTaken = this.#messages.some(
      (each) => each.state !== 'lane' && dedupeKey && each.dedupeKey === dedupeKey && each.untilAt > pushedAt,
    );
    if (waiting.length > 0 ? !replace : isTaken) {
      this.#deduplicatedCount++;
      return this.#remove(message, waiting.length > 0 ? 'absorbed' : 'key taken');
    }
    if (replace) for (const holder of this.#holders(dedupeKey)) holder.isReplaced = true;
    for (const earlier of waiting) {
      this.#deduplicatedCount++;
      message.untilAt = Math.max(message.untilAt, earlier.untilAt);
      this.#remove(earlier, 'replaced');
    }
    Object.assign(message, { state: delayMs ? 'delayed' : 'waiting', joined: ++this.#joinCount });
  }

  /** All that a turn does before it answers calls. */
  #turn() {
    const now = this.#rig.wallMs;
    for (const message of this.#in('lane')) this.#admit(message);
    for (const message of this.#in('delayed')) if (message.dueAt <= now) message.state = 'waiting';
    for (const message of this.#in('waiting', 'delayed'))
      if (message.expiresAt <= now) this.#remove(message, 'expired');
    for (const message of this.#in('completed')) if (message.keptUntil <= now) message.state = 'gone';
    this.#ticks.advance(now);
  }

  /** A call that had no reply is sent again to the next engine. */
  #call(name, request, apply = () => {}, comparesReply = false) {
    const doom = this.#doom;
    this.#doom = undefined;
    if (doom) {
      this.#rig.dieInTurn(doom, [name, request]);
      this.#rig.restart();
    }
    const [reply] = this.#rig.turn([name, request]);
    this.#turn();
    const expected = apply();
    if (comparesReply && doom !== 'after') assert.equal(reply, expected);
    this.#check();
    this.#results.check(doom === 'after');
    return reply;
  }

  #check() {
    this.#turn();
    const recent = this.#messages.filter((message) => message.state !== 'gone' || !message.isSeenGone);
    const gets = recent.map(({ id }) => ['get', { queue, job: { id } }]);
    const byKey = ['a', 'b'].map((dedupeKey) => ['get', { queue, job: { dedupeKey } }]);
    const overviews = [statsCall(queue, TICKS), ['schedules', { queue: TICKS, from: 0 }]];
    const [stats, schedules, first, second, ...replies] = this.#rig.turn(...overviews, ...byKey, ...gets);
    assert.deepEqual(this.#rig.errors, []);
    this.#ticks.check(schedules);
    for (const [index, message] of recent.entries()) {
      const { state = 'gone', value } = replies[index];
      assert.equal(state, message.state, message.id);
      message.isSeenGone = state === 'gone';
      if (state === 'completed') assert.equal(value?.[0], message.value);
      else if (state !== 'gone' && message.attempts !== undefined)
        assert.equal(read(replies[index])[0].attempts, message.attempts);
      if (state === 'waiting' && this.#firstOf(message) !== message) this.reached.add('parked');
    }
    assert.deepEqual(
      [first, second].map((reply) => read(reply)[0]?.id),
      ['a', 'b'].map((key) => this.#holders(key).at(-1)?.id),
    );
    const [[, { waiting, active, delayed, dead, totals }], [, ticks]] = stats.queues;
    assert.deepEqual(
      [waiting, active, delayed, dead, totals.deduplicated, ticks.waiting],
      [
        ...['waiting', 'active', 'delayed', 'dead'].map((state) => this.#in(state).length),
        this.#deduplicatedCount,
        this.#ticks.count,
      ],
    );
  }
}
