export { type ErrorCode, SpillwayError } from './base/errors.js';
export type { Failure } from './base/failure.js';
export type { ChildCounts } from './base/family.js';
export type { CodecName, ForwarderState, Headers, JobOptions, Message, Tick, When } from './base/message.js';
export type { CloseOptions } from './base/options.js';
export type {
  DropReason,
  HandoffStats,
  Outcome,
  Overflow,
  QueueStats,
  QueueTotals,
  RefusalTotals,
  StoreStats,
} from './base/stats.js';
export type { StoreEvents } from './client/events.js';
export type { Forwarder } from './client/forwarder/forwarder.js';
export type { ForwardOptions } from './client/forwarder/options.js';
export type { CancelOptions, JobReference, RequestOptions } from './client/jobs/by-id.js';
export type { ChildOutcome } from './client/jobs/children.js';
export type { CloseJobsOptions } from './client/jobs/close-options.js';
export type { ConsumerEvents } from './client/jobs/consumer-events.js';
export type { Consumer } from './client/jobs/feed.js';
export { type HeldJob, type Job, UnrecoverableError } from './client/jobs/job.js';
export type { Backoff, ConsumeBatchOptions, ConsumeOptions, PullOptions } from './client/jobs/options.js';
export type { JobStream } from './client/jobs/pull-feed.js';
export type { Schedule, ScheduleOptions } from './client/jobs/schedules.js';
export type { DeadLetter, MessageState, StoredMessage } from './client/messages.js';
export { type OpenOptions, open } from './client/open.js';
export type { FanOut } from './client/push/fan-out.js';
export type { Schema, SchemaIssue } from './client/push/schema.js';
export type { Child, EncodedMessage, PushManyOptions, PushOptions, QueueOrName } from './client/push-options.js';
export type { ListOptions, Queue } from './client/queue.js';
export type { Closed, Health, MetricsOptions, QueueOptions, StatsOptions, Store } from './client/store.js';
export type { HandlerModule } from './client/threads/module-url.js';
export {
  BlockedError,
  type Destination,
  RejectedError,
  type RetryLaterOptions,
  type SendContext,
  type SendErrorOptions,
  UnreachableError,
  type UnreachableErrorOptions,
} from './destinations/contract.js';
export { bodyOf } from './destinations/prepare.js';
export type { Place } from './handoff/place.js';
