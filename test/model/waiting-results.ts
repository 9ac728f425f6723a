/** Calls of `result` that stay open from step to step, and what each must get once its job has ended. */
import assert from 'node:assert/strict';

export class WaitingResults {
  #rig;
  #queue;
  #reached;
  #waits = [];

  constructor(rig, queue, reached) {
    this.#rig = rig;
    this.#queue = queue;
    this.#reached = reached;
  }

  /** For a job that has ended, only what is stored can answer. */
  ask(message) {
    const request = { queue: this.#queue, id: message.id };
    const isLate = message.state === 'gone';
    this.#waits.push({ message, isLate, call: this.#rig.keepAsking('result', request) });
  }

  /** With `lostReplies`, an engine has just died between a commit and its replies. */
  check(lostReplies) {
    for (const { message, isLate, call } of this.#waits) {
      const { reply, error, sendCount } = call;
      const got = error?.code ?? (reply && (reply.failure ? `failed: ${reply.failure.message}` : 'done'));
      const expected = isLate ? 'ERR_JOB_GONE' : outcomeOf(message);
      // Nothing stored says why a job is gone.
      if (lostReplies && expected === 'ERR_JOB_CANCELLED') assert.equal(got, 'ERR_JOB_GONE');
      else assert.equal(got, expected, `the result of ${message.id}`);
      if (got === 'done') assert.equal(reply.value?.[0], message.value);
      if (got && !isLate) this.#reached.add(`result ${got}`);
      if (got === 'done' && sendCount > 1) this.#reached.add('result after a crash');
    }
    this.#waits = this.#waits.filter(({ call }) => !call.reply && !call.error);
  }
}

function outcomeOf({ state, isDone, isKept, removal }) {
  if (isDone) return isKept ? 'done' : 'ERR_JOB_GONE';
  if (state === 'dead') return 'failed: no';
  if (state === 'gone') return removal.startsWith('cancelled') ? 'ERR_JOB_CANCELLED' : 'ERR_JOB_GONE';
}
