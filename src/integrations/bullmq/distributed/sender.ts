/** The destination of a distributed queue: the parts of `bullmq()`, with labels, flows and receipts. */
import type { FlowJob, FlowProducer, Queue, RedisClient } from 'bullmq';
import * as bullmq from 'bullmq';
import { wallMs } from '../../../base/clock.js';
import type { Message } from '../../../base/message.js';
import { RecordMessage } from '../../../client/messages.js';
import { JobAdder } from '../../../destinations/bullmq/adder.js';
import { QueueClient } from '../../../destinations/bullmq/client.js';
import { BATCH_SIZE } from '../../../destinations/bullmq/destination.js';
import { checkJob, type JobSpec, jobDataOf } from '../../../destinations/bullmq/job.js';
import type { Keyed } from '../../../destinations/bullmq/keys.js';
import { runScript, script } from '../../../destinations/bullmq/script.js';
import { BlockedError, type Destination, type SendContext } from '../../../destinations/contract.js';
import { prepareEach } from '../../../destinations/prepare.js';
import { type Connected, connectionLike } from './connections.js';
import { toFlow } from './families.js';
import { bullNameOf, bullOptionsOf, type Labels, labelsOfJob } from './labels.js';
import { Link } from './link.js';
import { CLAIM_OUTCOME } from './outcomes.js';
import type { Receipts } from './receipts.js';
import { IN_A_PUSH, refuseOptions } from './refusals.js';
import { familyOf, labelsOfMessage } from './staging.js';

type Batch = NonNullable<Labels['batch']>;
type Single = Keyed & { job: Required<JobSpec>; keepResultsMs: number | undefined };
type Outgoing = Single | (Keyed & { flow: FlowJob });

/** Short, so that in an outage a batch is mostly back in the folder, where `cancel` can reach it. */
const CONNECT_MS = 1000;
const NOT_STORED = "Redis did not store a job with its children. Check the types of the queue's keys.";

/** Given a key and a job that replaces its holder. A holder that is running cannot be removed, but must not be retried. */
const MARK_REPLACED = script(`
local key = prefix .. "de:" .. ARGV[1]
local holder = call("GET", key)
if holder and holder ~= ARGV[2] and call("PTTL", key) == -1 and call("EXISTS", prefix .. holder) == 1 then
  call("HSET", prefix .. holder, "spillway:replaced", 1)
end`);

export class Sender implements Destination {
  readonly onceOnly = true;
  readonly sendEarly = true;
  readonly keepsKeys = true;
  readonly batchSize = BATCH_SIZE;
  readonly #connected: Connected;
  readonly #queue: Queue;
  readonly #link: Link;
  readonly #client: QueueClient;
  readonly #adder: JobAdder;
  readonly #receipts: Receipts;
  #flows: FlowProducer | undefined;

  constructor(like: Queue, receipts: Receipts) {
    // A client that sent commands again by itself would go round the receipts.
    this.#connected = connectionLike(like, { autoResendUnfulfilledCommands: false, enableOfflineQueue: false });
    // A Queue whose first commands lose their replies never starts, so this one has none.
    const options = {
      ...this.#connected.options,
      defaultJobOptions: like.jobsOpts,
      skipMetasUpdate: true,
      skipVersionCheck: true,
    };
    this.#queue = new bullmq.Queue(like.name, options);
    this.#link = new Link(this.#queue);
    this.#client = new QueueClient(this.#queue);
    this.#adder = new JobAdder(this.#queue, (job) => !job || (labelsOfJob(job).expiresAt ?? Infinity) <= wallMs());
    this.#receipts = receipts;
  }

  async send(messages: readonly Message[], { signal, batch: { epoch, number }, inDoubt }: SendContext): Promise<void> {
    const batch = [epoch, number] as const;
    const client = await this.#link.ready(CONNECT_MS);
    const all = prepareEach(messages, (message) => this.#toOutgoing(message, batch));
    await this.#client.use(signal, async () => {
      const unsent = inDoubt ? await this.#unsentOf(client, batch, all) : all;
      await this.#addSingles(
        client,
        unsent.filter((each) => 'job' in each),
      );
      await this.#addFlows(
        client,
        batch,
        unsent.flatMap((each) => ('flow' in each ? each.flow : [])),
      );
      await this.#receipts.batchIsWhole(client, batch);
    });
  }

  async close(): Promise<void> {
    await this.#link.close();
    this.#connected.release();
  }

  #toOutgoing(message: Message, batch: Batch): Outgoing {
    const { id } = message;
    const family = familyOf(message);
    if (family) return { id, flow: toFlow(this.#queue, { ...family, labels: { ...family.labels, batch } }, id) };
    // Other code can push to the queue's name in the store, and a backlog may date from before it was distributed.
    const stored = RecordMessage.labelsOf(message);
    refuseOptions('push', stored, IN_A_PUSH);
    if (stored.kin) throw new Error('A job of a local family cannot go to a distributed queue.');
    const labels = labelsOfMessage(message, stored);
    labels.batch = batch;
    const job = { name: bullNameOf(labels, this.#queue), data: jobDataOf(message), opts: bullOptionsOf(labels, id) };
    if (this.#queue.jobsOpts.sizeLimit) checkJob('push', this.#queue, { name: job.name, data: job.data });
    const { dedupeKey, replace, keepResultsMs } = labels;
    return { id, dedupeKey, replace, keepResultsMs, job } as Single;
  }

  async #unsentOf(client: RedisClient, batch: Batch, all: Outgoing[]): Promise<Outgoing[]> {
    const hasArrived = await this.#receipts.whichArrived(
      client,
      batch,
      all.map(({ id }) => id),
    );
    // A job that a later one of the batch has replaced must not come back and replace that.
    const lastArrived = new Map(all.flatMap(({ dedupeKey }, index) => (hasArrived[index] ? [[dedupeKey, index]] : [])));
    lastArrived.delete(undefined);
    return all.filter(({ dedupeKey }, index) => !hasArrived[index] && index > (lastArrived.get(dedupeKey) ?? -1));
  }

  async #addSingles(client: RedisClient, singles: Single[], mayBeLate = true): Promise<void> {
    if (singles.length === 0) return;
    const replacing = new Map(singles.flatMap(({ replace, dedupeKey, id }) => (replace ? [[`${dedupeKey}`, id]] : [])));
    await Promise.all([...replacing].map((args) => runScript(client, this.#queue, MARK_REPLACED, args)));
    const holders = await this.#adder.add(
      singles,
      singles.map(({ job }) => job),
    );
    const claims = singles.flatMap((single, index) => {
      const { id, keepResultsMs } = single;
      const holder = holders[index];
      if (!keepResultsMs || holder === undefined || holder === id) return [];
      const claim = runScript(client, this.#queue, CLAIM_OUTCOME, [id, holder, Math.ceil(keepResultsMs)]);
      return claim.then((isInTime) => (isInTime ? [] : [single]));
    });
    // Their holder has ended meanwhile and kept no result, so they need a run of their own.
    const late = (await Promise.all(claims)).flat();
    if (mayBeLate) await this.#addSingles(client, late, false);
  }

  async #addFlows(client: RedisClient, batch: Batch, flows: FlowJob[]): Promise<void> {
    if (flows.length === 0) return;
    this.#flows ??= new bullmq.FlowProducer({
      ...this.#connected.options,
      connection: client,
      skipVersionCheck: true,
    }).on('error', () => {});
    try {
      const ids = (await this.#flows.addBulk(flows)).map(({ job }) => `${job.id}`);
      // `addBulk` resolves also when a command inside its transaction has failed.
      if ((await this.#receipts.whichArrived(client, batch, ids)).includes(false)) throw new BlockedError(NOT_STORED);
    } catch (error) {
      // Until it has a new socket, ioredis takes the scripts of a failed transaction for loaded.
      if (client.status === 'ready') client.disconnect(true);
      // A transaction that was discarded says why only in its parts.
      throw (error as { previousErrors?: Error[] }).previousErrors?.[0] ?? error;
    }
  }
}
