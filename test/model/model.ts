/**
 * What the engine should do, in plain lists and with none of its code. A message is in the one list that its `state`
 * names. Only when to take a prefetched job back is left to the engine: the model is told, and checks the limits.
 */
export const ATTEMPTS = 3;
const DIED = { name: 'ConsumerDied', message: 'The thread or process ended while it was running this job.' };

export const attemptsMaxOf = ({ maxAttempts }) => maxAttempts ?? ATTEMPTS;
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const isSuspect = (message) => message.crashes > 0 && message.dueAt === 0;
const suspicionOf = ({ crashes, attempts, uncounted, maxAttempts }) =>
  crashes >= 2 ? crashes - 1 : Number(crashes > 0 && attempts + uncounted + 1 >= attemptsMaxOf({ maxAttempts }));
const rankOf = (message) => message.priority * 2 + (isSuspect(message) ? 0 : 1);
const wakeAt = (message) => Math.min(message.dueAt, message.expiresAt);
const labelBytesOf = (maxAttempts) => (maxAttempts ? JSON.stringify({ maxAttempts }).length : 0);
const bytesOf = ({ isPlain, bodyBytes, maxAttempts, failure }) =>
  Math.ceil(((isPlain ? 40 : 72) + bodyBytes + labelBytesOf(maxAttempts) + (failure ? 16 : 0)) / 8) * 8;
const QUEUES = ['jobs', 'mail'];
const perQueue = () => ({ jobs: 0, mail: 0 });
const ORDER = {
  line: (left, right) => rankOf(left) - rankOf(right) || left.joined - right.joined,
  delayed: (left, right) => wakeAt(left) - wakeAt(right) || (left.id < right.id ? -1 : 1),
};

export class Model {
  now;
  /** In the order pushed. `state`: lane, line, delayed, dead, delivered or dropped. */
  messages = [];
  /** Forwarded messages, in the order they left. */
  forwarded = [];
  retried = { jobs: 0, mail: 0 };
  buried = { jobs: 0, mail: 0 };
  paused = { jobs: false, mail: false };
  /** How often jobs were held back for a fuller batch, and how often their wait was over. */
  lingered = { held: 0, over: 0 };
  forwarder;
  batches = [];
  #hasEarly = false;
  #asking = new Set();
  #joined = 0;
  /** The limit of each queue. Nothing is dropped for what retries and dead letters have added beyond it. */
  #maxBytes;
  #grown = perQueue();
  #grownInTurn = perQueue();
  #turnStart = perQueue();

  constructor(now, maxBytes) {
    this.now = now;
    this.#maxBytes = maxBytes;
  }

  in(state, queue) {
    const found = this.messages.filter((message) => message.state === state && (!queue || message.queue === queue));
    return ORDER[state] ? found.sort(ORDER[state]) : found;
  }

  waiting(queue) {
    return this.in('line', queue).filter(({ lease, batch }) => !lease && !batch);
  }

  leased(selects = () => true) {
    return this.messages.filter(({ lease }) => lease && selects(lease));
  }

  usedBytes(queue) {
    const held = ['line', 'delayed', 'dead'].flatMap((state) => this.in(state, queue));
    // Retries and dead letters share their errors.
    const errors = [...new Set(held.map(({ failure }) => failure))].filter(Boolean);
    return sum(held, bytesOf) + sum(errors, ({ length }) => length + 128);
  }

  /** Past its limit with something to drop, as when a call has lined messages up or put them back. */
  isOverfull(queue) {
    return this.usedBytes(queue) > this.#maxBytes + this.#grown[queue] && this.waiting(queue).length > 0;
  }

  push(id, queue, bodyBytes, { priority, delayMs, ttlMs, attempts: maxAttempts }) {
    const times = { dueAt: delayMs ? this.now + delayMs : 0, expiresAt: ttlMs ? this.now + ttlMs : Infinity };
    const isPlain = !priority && !delayMs && !ttlMs && !maxAttempts;
    const blame = { attempts: 0, maxAttempts, crashes: 0, uncounted: 0, failure: '' };
    this.messages.push({
      id,
      queue,
      bodyBytes,
      priority,
      isPlain,
      state: 'lane',
      pushedAt: this.now,
      ...times,
      ...blame,
    });
  }

  /** A new engine trusts no offer. */
  restart() {
    for (const { lease } of this.leased(({ state }) => state === 'offered')) lease.state = 'returned';
    this.#asking.clear();
  }

  /** All that a turn does before it answers calls. */
  turn(isStanding) {
    for (const message of this.in('lane')) this.#join(message, message.dueAt === 0 ? 'line' : 'delayed');
    for (const queue of QUEUES) this.#turnStart[queue] = this.usedBytes(queue);
    this.#collect();
    if (this.forwarder?.client.isDead) this.forwarder = undefined;
    for (const message of this.in('delayed')) if (wakeAt(message) <= this.now) this.#join(message, 'line');
    for (const message of this.waiting()) if (message.expiresAt <= this.now) message.state = 'dropped';
    for (const queue of QUEUES) {
      const limitBytes = this.#maxBytes + this.#grownNow(queue);
      while (this.usedBytes(queue) > limitBytes && this.#dropOldest(queue));
    }
    for (const message of this.leased((lease) => lease.state === 'offered' && !isStanding(lease)))
      this.#release(message);
  }

  endTurn() {
    for (const queue of QUEUES) {
      this.#grown[queue] = Math.max(0, Math.min(this.#grownNow(queue), this.usedBytes(queue) - this.#maxBytes));
    }
    this.#grownInTurn = perQueue();
    if (this.in('line', 'mail').length === 0) this.#hasEarly = false;
  }

  takeJobs(client, { count, concurrency, linger }) {
    this.#asking.add(client);
    const own = () => this.leased((lease) => lease.client === client);
    if (this.paused.jobs || own().some(({ lease }) => lease.solo)) return [];
    const sharers = new Set([...this.#asking, ...this.leased().map(({ lease }) => lease.client)]);
    const share = Math.max(concurrency - own().length, Math.ceil(this.waiting('jobs').length / sharers.size));
    const grantCount = linger ? this.#afterLinger(count, share, linger) : Math.min(count, share);
    const granted = [];
    let lastPriority = Infinity;
    for (const message of this.waiting('jobs')) {
      if (granted.length === grantCount || sum(granted, bytesOf) >= this.#handOutBytes) break;
      if (message.priority > lastPriority) break;
      const { crashes, attempts, uncounted } = message;
      if (crashes > 0 && attempts >= attemptsMaxOf(message) && uncounted === 0) {
        this.#bury(message, DIED, attempts);
        continue;
      }
      const suspicion = suspicionOf(message);
      const groupSize = Math.floor(concurrency / ([1, 2, 8, 64][suspicion] ?? Infinity));
      const solo = suspicion > 0 && (groupSize <= 2 || uncounted === 0);
      if (suspicion > 0 && !solo && own().filter((other) => suspicionOf(other) >= suspicion).length >= groupSize) {
        lastPriority = message.priority;
        continue;
      }
      const rivals = this.leased((lease) => lease.client === client || (lease.solo && lease.client.pid === client.pid));
      if (solo && rivals.length > 0) break;
      message.lease = { client, solo, state: 'offered', message };
      granted.push(message);
      if (solo) break;
    }
    return granted;
  }

  leave(client) {
    this.#asking.delete(client);
  }

  failJob(lease, failure, retryInMs) {
    const { message } = lease;
    if (message.lease !== lease) return;
    const attempts = message.attempts + 1;
    if (retryInMs === undefined) this.#bury(message, failure, attempts);
    else this.#retry(message, { attempts, crashes: 0, uncounted: 0, dueAt: this.now + retryInMs }, failure);
  }

  takeBatch(forwarder, { number, holding, count }) {
    this.forwarder ??= forwarder;
    if (this.forwarder !== forwarder || this.paused.mail) return undefined;
    const inDoubt = this.batches.find((batch) => batch !== holding);
    if (inDoubt) return inDoubt;
    for (const message of forwarder.sendEarly ? this.in('delayed', 'mail') : []) {
      this.#hasEarly = true;
      this.#join(message, 'line');
    }
    const batch = { epoch: forwarder.epoch, number, messages: [] };
    for (const message of this.waiting('mail')) {
      if (batch.messages.length === count) break;
      if (this.#hasEarly && !forwarder.sendEarly && message.dueAt > this.now) this.#place(message);
      else if (batch.messages.length > 0 && sum([...batch.messages, message], bytesOf) > this.#handOutBytes) break;
      else batch.messages.push(Object.assign(message, { batch }));
    }
    if (batch.messages.length === 0) return undefined;
    this.batches.push(batch);
    return batch;
  }

  settle(batch, chosen, failure) {
    for (const message of chosen.filter((each) => each.batch === batch)) {
      message.batch = undefined;
      if (failure) this.#bury(message, failure, 1);
      else this.forwarded.push(Object.assign(message, { state: 'delivered' }));
    }
    batch.messages = batch.messages.filter((message) => message.batch === batch);
    this.batches = this.batches.filter(({ messages }) => messages.length > 0);
  }

  rewind(forwarder, keep, resign) {
    const unsent = this.batches.filter((batch) => batch.epoch === forwarder.epoch && batch !== keep);
    for (const message of unsent.flatMap(({ messages }) => messages)) this.#release(message);
    this.batches = this.batches.filter((batch) => !unsent.includes(batch));
    if (resign && this.forwarder === forwarder) this.forwarder = undefined;
  }

  purge(queue, state) {
    const purged = state === 'waiting' ? this.waiting(queue) : this.in(state, queue);
    for (const message of purged) message.state = 'dropped';
    return purged.length;
  }

  revive(messages) {
    const afresh = { attempts: 0, crashes: 0, uncounted: 0, expiresAt: Infinity, failure: '' };
    for (const message of messages) {
      Object.assign(message, message.state === 'dead' ? afresh : { dueAt: 0 }, { wasMoved: true });
      this.#place(message);
    }
    return messages.length;
  }

  get #handOutBytes() {
    return Math.min(2 ** 20, this.#maxBytes / 8);
  }

  /** Full batches go at once. So does one that cannot get any fuller, or whose first job has waited long enough. */
  #afterLinger(count, share, { batchSize, lingerMs }) {
    const ready = this.waiting('jobs').slice(0, Math.min(count, share));
    if (ready.length >= batchSize) return ready.length - (ready.length % batchSize);
    if (ready.length === 0 || ready.length === count) return ready.length;
    // A clock that was set back that far ends the wait too.
    const isOver = Math.abs(this.now - (ready[0].dueAt || ready[0].pushedAt)) >= lingerMs;
    this.lingered[isOver ? 'over' : 'held']++;
    return isOver ? ready.length : 0;
  }

  #collect() {
    for (const client of this.#asking) if (client.isDead) this.#asking.delete(client);
    for (const message of this.leased()) {
      const { state, client } = message.lease;
      if (state === 'done') Object.assign(message, { state: 'delivered', lease: undefined });
      else if (state === 'returned' || (state === 'offered' && client.isDead)) this.#release(message);
    }
    const running = this.leased(({ state }) => state === 'started').map(({ lease }) => lease);
    for (const { client, solo, message } of running.filter((lease) => lease.client.isDead)) {
      const { attempts, uncounted, crashes } = message;
      const isToBlame = solo || running.filter((lease) => lease.client.pid === client.pid).length === 1;
      const blame = isToBlame ? { attempts: attempts + uncounted + 1, uncounted: 0 } : { uncounted: uncounted + 1 };
      this.#retry(message, { ...blame, crashes: crashes + 1, dueAt: 0 }, DIED);
    }
  }

  #grownNow(queue) {
    const added = Math.min(this.usedBytes(queue) - this.#turnStart[queue], this.#grownInTurn[queue]);
    return Math.max(0, this.#grown[queue] + added);
  }

  #growing({ queue }, change) {
    const beforeBytes = this.usedBytes(queue);
    change();
    this.#grownInTurn[queue] += this.usedBytes(queue) - beforeBytes;
  }

  #dropOldest(queue) {
    const waiting = this.waiting(queue);
    const isHead = (message) => message === waiting.find((other) => rankOf(other) === rankOf(message));
    const oldest = this.messages.find((message) => message.state === 'line' && isHead(message));
    if (!oldest) return false;
    oldest.state = 'dropped';
    this.#turnStart[queue] -= bytesOf(oldest) - (oldest.attempts + oldest.crashes > 0 ? 48 : 0);
    return true;
  }

  #join(message, state) {
    Object.assign(message, { state, joined: ++this.#joined });
  }

  #place(message) {
    this.#join(message, message.dueAt <= this.now ? 'line' : 'delayed');
  }

  #release(message) {
    Object.assign(message, { lease: undefined, batch: undefined });
    if (message.expiresAt <= this.now) message.state = 'dropped';
  }

  #retry(message, changes, reason) {
    const failed = { lease: undefined, isPlain: false, failure: JSON.stringify(reason) };
    this.#growing(message, () => this.#place(Object.assign(message, changes, failed)));
    this.retried[message.queue]++;
  }

  #bury(message, reason, attempts) {
    const failure = JSON.stringify(reason);
    const dead = { state: 'dead', lease: undefined, isPlain: false, attempts, failure };
    this.#growing(message, () => Object.assign(message, dead));
    this.buried[message.queue]++;
  }
}
