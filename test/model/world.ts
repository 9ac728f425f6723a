/** Three clients and a once-only broker, acting on the engine and the model alike. Each method is one kind of step. */
import assert from 'node:assert/strict';
import { CellState, SERIAL_LIMIT } from '../../dist/ipc/board.js';
import { ticketOf } from '../../dist/ring/id.js';
import { ATTEMPTS, attemptsMaxOf, Model } from './model.js';
import { delayOptions, readMessages as read, statsCall } from './rig.js';

const QUEUES = ['jobs', 'mail'];
const FAILURE = { name: 'Error', message: 'no' };
const idsOf = (messages) => messages.map(({ id }) => id);
const described = (messages) =>
  messages.map(
    ({ id, attempts, maxAttempts, priority }) => `${id} priority ${priority} attempts ${attempts} of ${maxAttempts}`,
  );

export class World {
  broker = { marks: new Map(), ids: [], skippedCount: 0 };
  model;
  #rig;
  #clients;
  /** Its lane always has room. */
  #bystander;
  #epochCount = 0;
  /** Where the engine will die during the next call. */
  #doom;
  /** Until a new engine's first turn, consumers may still start what the old one offered. */
  #isEngineNew = false;

  constructor(rig, maxBytes) {
    this.#rig = rig;
    this.model = new Model(rig.wallMs, maxBytes);
    rig.turn(['configure', { overflow: 'drop-oldest' }]);
    // The first two are threads of one process.
    this.#clients = [1, 1, 2].map((pid, index) => this.#connect(pid, index));
    this.#bystander = rig.connect(3);
    for (const queue of QUEUES) this.#clients[0].pusherOf(queue).queue.configure({ maxBytes });
    rig.turn(['flush', {}]);
  }

  push({ who, queue, count, bodyBytes, priority, delayMs, delayForm, lifeMs, attempts }) {
    const options = { priority, attempts, ttlMs: lifeMs ? delayMs + lifeMs : undefined };
    const delay = delayOptions(delayMs, this.#rig.wallMs, delayForm);
    for (let made = 0; made < count; made++) {
      const id = this.#rig.push(this.#clients[who], queue, bodyBytes, { ...options, ...delay });
      if (id) this.model.push(id, queue, bodyBytes, { ...options, delayMs });
    }
  }

  moveClock({ byMs }) {
    this.#rig.wallMs += byMs;
    this.model.now += byMs;
  }

  turn() {
    this.#call('flush', {}, () => {});
  }

  crash({ moment }) {
    if (moment !== 'between') {
      this.#doom = moment;
      return;
    }
    this.#rig.restart();
    this.#isEngineNew = true;
  }

  die({ who, withProcess }) {
    const victim = this.#clients[who];
    this.#clients = this.#clients.map((client, index) => {
      if (client !== victim && !(withProcess && client.pid === victim.pid)) return client;
      this.#rig.kill(client);
      return this.#connect(client.pid, index);
    });
  }

  pause({ queue, paused }) {
    this.#call('pause', { queue, paused }, () => Object.assign(this.model.paused, { [queue]: paused }));
  }

  sweep({ queue, action, state }) {
    const { model } = this;
    const request = { queue, action, state };
    const apply = () => (action === 'purge' ? model.purge(queue, state) : model.revive(model.in(state, queue)));
    const [first, count] = this.#call('sweep', request, apply);
    assert.equal(first.count, count);
    if (queue === 'jobs' && state === 'waiting')
      assert.deepEqual(idsOf(this.#offered()), [], 'prefetched jobs are purged');
    if (first.next) assert.equal(this.#call('sweep', { ...request, from: first.next }, () => {})[0].count, 0);
  }

  retryDead({ queue, pick }) {
    const { model } = this;
    const ids = idsOf([model.in('dead', queue).at(-pick), model.messages[pick]].filter(Boolean));
    const apply = () => model.revive(model.in('dead', queue).filter(({ id }) => ids.includes(id)));
    const [reply, count] = this.#call('retryDead', { queue, ids }, apply);
    assert.deepEqual(reply, { count, rest: [] });
  }

  takeJobs({ who, count, concurrency, linger }) {
    const client = this.#clients[who];
    const request = {
      ...this.#asConsumer(client),
      count,
      concurrency,
      linger,
      attempts: ATTEMPTS,
      maxPerSecond: Infinity,
    };
    this.#call(
      'takeJobs',
      request,
      () => this.model.takeJobs(client, request),
      (reply, granted) => {
        assert.deepEqual(described(read(reply)), described(granted));
        for (const [index, { lease }] of granted.entries()) {
          client.offers.push(
            Object.assign(lease, { cell: reply.cells[index], serial: (reply.serial + index) % SERIAL_LIMIT }),
          );
        }
      },
    );
  }

  startJobs({ who, count }) {
    const client = this.#clients[who];
    for (let left = count; left > 0 && client.offers.length > 0; ) {
      const lease = client.offers.shift();
      const started = client.board.move(lease.cell, lease.serial, CellState.OFFERED, CellState.STARTED);
      assert.equal(started, lease.message.lease === lease && lease.state === 'offered');
      if (!started) continue;
      lease.state = 'started';
      client.running.push(lease);
      left--;
    }
  }

  work(step) {
    this.takeJobs(step);
    this.startJobs({ who: step.who, count: step.concurrency });
  }

  /** Runs jobs and dies of them. */
  poison(step) {
    for (let run = 0; run < step.runs; run++) {
      this.work(step);
      this.die(step);
    }
  }

  endJob({ who, pick, outcome }) {
    const { running, board } = this.#clients[who];
    const [lease] = running.splice(pick % running.length, 1);
    if (!lease) return;
    const { cell, serial } = lease;
    if (outcome === 'done' || outcome === 'returned') {
      assert.ok(board.move(cell, serial, CellState.STARTED, CellState[outcome.toUpperCase()]), 'a running job is kept');
      lease.state = outcome;
      return;
    }
    const retryInMs =
      outcome === 'bury' || lease.message.attempts + 1 >= attemptsMaxOf(lease.message) ? undefined : outcome;
    this.#call('failJob', { cell, serial, failure: FAILURE, retryInMs }, () =>
      this.model.failJob(lease, FAILURE, retryInMs),
    );
  }

  leave({ who }) {
    const client = this.#clients[who];
    this.#call('leave', this.#asConsumer(client), () => this.model.leave(client));
    assert.deepEqual(idsOf(this.#offered().filter(({ lease }) => lease.client === client)), []);
  }

  takeBatch({ count, who }) {
    const forwarder = this.#forwarder(who);
    if (forwarder.held.length === 2) return;
    const [holding] = forwarder.held;
    const wish = { number: ++forwarder.number, count, onceOnly: true, sendEarly: forwarder.sendEarly };
    const request = { ...this.#asForwarder(forwarder), ...wish, holding: holding && [this.#nameOf(holding.batch)] };
    const apply = () => this.model.takeBatch(forwarder, { ...wish, holding: holding?.batch });
    const [reply, batch] = this.#call('takeBatch', request, apply);
    assert.deepEqual(reply && this.#nameOf(reply), batch && this.#nameOf(batch));
    assert.deepEqual(idsOf(read(reply)), idsOf(batch?.messages ?? []));
    if (reply) forwarder.held.push({ batch, ids: idsOf(read(reply)), inDoubt: reply.epoch !== forwarder.epoch });
  }

  /** The broker confirms. Unless `settles`, the engine has yet to hear of it when the next step comes. */
  send({ who, count, settles }) {
    const forwarder = this.#forwarder(who);
    if (forwarder.held.length === 0) this.takeBatch({ who, count });
    const [first] = forwarder.held;
    if (!first) return;
    const { batch, ids } = first;
    const { broker } = this;
    if (batch.number > (broker.marks.get(batch.epoch) ?? 0)) {
      broker.marks.set(batch.epoch, batch.number);
      broker.ids.push(...ids);
    } else broker.skippedCount++;
    first.inDoubt = true;
    if (!settles) return;
    forwarder.held.shift();
    this.#call('settle', { queue: 'mail', batch: this.#nameOf(batch) }, () => this.model.settle(batch, batch.messages));
  }

  /** The broker refuses one message of a batch that it has not taken. */
  reject({ who, pick }) {
    const { held } = this.#forwarder(who);
    if (held.length === 0 || held[0].inDoubt) return;
    const [{ batch, ids }] = held;
    const [id] = ids.splice(pick % ids.length, 1);
    if (ids.length === 0) held.shift();
    const chosen = batch.messages.filter((message) => message.id === id);
    const request = { queue: 'mail', batch: this.#nameOf(batch), tickets: [ticketOf(id)], failures: [FAILURE] };
    this.#call('settle', request, () => this.model.settle(batch, chosen, FAILURE));
  }

  rewind({ who, resign }) {
    const forwarder = this.#forwarder(who);
    forwarder.held = forwarder.held.slice(0, 1).filter(({ inDoubt }) => inDoubt);
    const kept = forwarder.held[0]?.batch;
    const request = {
      ...this.#asForwarder(forwarder),
      keep: kept?.epoch === forwarder.epoch ? kept.number : undefined,
      resign,
    };
    this.#call('rewind', request, () => this.model.rewind(forwarder, kept, resign));
    if (resign) this.#elect(forwarder.client, !forwarder.sendEarly);
  }

  /** Everyone dies; then one healthy client must be able to finish all that is left. */
  drain() {
    const { model, broker } = this;
    for (const who of [0, 2]) this.die({ who, withProcess: true });
    for (const queue of QUEUES) this.pause({ queue, paused: false });
    for (let round = 0; model.in('line').length + model.in('delayed').length > 0; round++) {
      assert.ok(round < 1000, 'the queues drain');
      if (model.in('line').length === 0) this.moveClock({ byMs: 100_000 });
      this.send({ who: 0, count: 50, settles: true });
      this.work({ who: 0, count: 50, concurrency: 50 });
      while (this.#clients[0].running.length > 0) this.endJob({ who: 0, pick: 0, outcome: 'done' });
      this.turn();
    }
    assert.deepEqual(broker.ids, idsOf(model.forwarded), 'the broker has each message once');
    const undisturbed = model.forwarded.filter(({ dueAt, wasMoved }) => dueAt === 0 && !wasMoved);
    for (const priority of new Set(undisturbed.map((message) => message.priority))) {
      const ids = idsOf(undisturbed.filter((message) => message.priority === priority));
      assert.deepEqual(ids, ids.toSorted(), 'in the order pushed');
    }
  }

  #connect(pid, index) {
    return this.#elect(Object.assign(this.#rig.connect(pid), { offers: [], running: [] }), index === 2);
  }

  #elect(client, sendEarly) {
    client.forwarder = { client, epoch: `epoch-${++this.#epochCount}`, number: 0, held: [], sendEarly };
    return client;
  }

  /** Mostly the one that is forwarding, since a standby can do nothing but ask. */
  #forwarder(who) {
    const { forwarder } = this.model;
    return who !== 1 && forwarder && !forwarder.client.isDead ? forwarder : this.#clients[who].forwarder;
  }

  #asConsumer({ holder, pid }) {
    return { queue: 'jobs', consumer: 1, holder, pid };
  }

  #asForwarder({ epoch, client }) {
    return { queue: 'mail', epoch, holder: client.holder };
  }

  #nameOf({ epoch, number }) {
    return { epoch, number };
  }

  #offered() {
    return this.model.leased(({ state }) => state === 'offered');
  }

  /** The engine leaves an overfull queue until something touches it, and the model does not know all that does. */
  #touchOverfull() {
    for (const queue of QUEUES) if (this.model.isOverfull(queue)) this.#bystander.declare(queue);
  }

  #modelTurn(apply) {
    const { board } = this.#clients[0];
    this.model.turn(
      ({ cell, serial }) => board.state(cell) === CellState.OFFERED && board.read(cell).serial === serial,
    );
    const expected = apply();
    this.model.endTurn();
    return expected;
  }

  /** As the link does, a call that had no reply is sent again to the next engine. */
  #call(name, request, apply, onReply) {
    if (this.#isEngineNew) this.model.restart();
    this.#isEngineNew = false;
    if (this.#doom) {
      this.#touchOverfull();
      this.#rig.dieInTurn(this.#doom, [name, request]);
      if (this.#doom === 'after') this.#modelTurn(apply);
      this.#rig.restart();
      this.model.restart();
      this.#doom = undefined;
    }
    this.#touchOverfull();
    const [reply] = this.#rig.turn([name, request]);
    const expected = this.#modelTurn(apply);
    onReply?.(reply, expected);
    this.#check();
    return [reply, expected];
  }

  #check() {
    const { model } = this;
    const places = QUEUES.flatMap((queue) => ['waiting', 'delayed', 'dead'].map((state) => ({ queue, state })));
    const lists = places.map((place) => ['list', { ...place, limit: Infinity }]);
    this.#touchOverfull();
    const [stats, ...pages] = this.#rig.turn(statsCall(...QUEUES), ...lists);
    this.#modelTurn(() => {});
    assert.deepEqual(this.#rig.errors, []);

    const isActive = ({ batch, lease }) => batch !== undefined || lease?.state === 'started';
    for (const [index, { queue, state }] of places.entries()) {
      const [page, listed] = [pages[index], read(pages[index])];
      const expected = model.in(state === 'waiting' ? 'line' : state, queue);
      assert.deepEqual(
        described(listed),
        described(page.next ? expected.slice(0, listed.length) : expected),
        `${state} ${queue}`,
      );
      const active = page.active.map((position) => listed[position]);
      assert.deepEqual(idsOf(active), idsOf(expected.slice(0, listed.length).filter(isActive)));
    }
    for (const [queue, { waiting, active, delayed, dead, usedBytes, totals }] of stats.queues) {
      const count = (state) => model.in(state, queue).length;
      const activeCount = queue === 'mail' && !model.forwarder ? 0 : model.in('line', queue).filter(isActive).length;
      assert.deepEqual(
        { waiting, active, delayed, deadNow: dead, usedBytes, ...totals },
        {
          waiting: count('line') - activeCount,
          active: activeCount,
          delayed: count('delayed'),
          deadNow: count('dead'),
          usedBytes: model.usedBytes(queue),
          pushed: waiting + active + delayed + dead + totals.delivered + totals.dropped + totals.deduplicated,
          delivered: count('delivered'),
          dropped: count('dropped'),
          deduplicated: count('deduplicated'),
          retried: model.retried[queue],
          dead: model.buried[queue],
          residenceMs: totals.residenceMs,
        },
      );
    }
    const urgency = model.paused.jobs ? -Infinity : (model.waiting('jobs')[0]?.priority ?? Infinity);
    const overtaken = this.#offered().filter(({ priority, expiresAt }) => priority > urgency || expiresAt <= model.now);
    assert.deepEqual(idsOf(overtaken), [], 'no prefetched job outlasts a pause, its expiry or a more urgent job');
  }
}
