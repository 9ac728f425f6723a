import type { Row } from '../harness/row.js';
import { DISTRIBUTED_ROW } from './distributed.js';
import { DRAIN_ROWS } from './drain.js';
import { DATABASE_ROWS } from './drain-databases.js';
import { WEB_DRAIN_ROWS } from './drain-web.js';
import { FAMILIES_ROW } from './families.js';
import { FLOOD_ROW } from './flood.js';
import { FOOTPRINT_ROWS } from './footprint.js';
import { HANDOFF_ROW } from './handoff.js';
import { HTTP_ROW } from './http.js';
import { JOB_KEY_ROWS } from './job-keys.js';
import { JOB_ROWS } from './jobs.js';
import { OUTBOX_ROWS } from './outbox.js';
import { PUSH_ROWS } from './push.js';
import { RING_ROW } from './ring.js';
import { SCALE_ROWS } from './scale.js';
import { STEADY_ROWS } from './steady.js';
import { THREADS_ROW } from './threads.js';
import { WAKE_ROWS } from './wake.js';

export const ROWS: readonly Row[] = [
  ...STEADY_ROWS,
  ...PUSH_ROWS,
  RING_ROW,
  HTTP_ROW,
  ...DRAIN_ROWS,
  ...DATABASE_ROWS,
  ...WEB_DRAIN_ROWS,
  ...JOB_ROWS,
  ...WAKE_ROWS,
  ...JOB_KEY_ROWS,
  FAMILIES_ROW,
  THREADS_ROW,
  ...OUTBOX_ROWS,
  DISTRIBUTED_ROW,
  FLOOD_ROW,
  ...FOOTPRINT_ROWS,
  HANDOFF_ROW,
  ...SCALE_ROWS,
];
