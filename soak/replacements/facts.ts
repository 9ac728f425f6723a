/** What the instances push, and what they write in their journals. */
import type { Plan, Task } from '../journal.js';

export interface Setting {
  /** It has `journals`, and a folder for each instance. */
  folder: string;
  /** Without it, the place is the folder `place` there. */
  bucket: string | undefined;
  redisUrl: string;
  seed: string;
}

export interface Role {
  name: string;
  maxBytes?: number | undefined;
  /** It counts as ready only once a backlog has filled half of it. */
  awaitsBacklog?: boolean;
  /** It pushes nothing, and ends by itself once it has taken all in and done all that is due. */
  isLast?: boolean;
}

/** An element of the Redis list. */
export interface Arrival {
  key: string;
  id: string;
  sentBy: string;
  sentAt: number;
}

export interface Chore extends Task {
  /** On the system's clock. */
  notBeforeMs: number;
  group?: string | undefined;
}

export type Fact =
  | { is: 'pushed'; key: string; id: string }
  /** When the instance last tried to send each message. */
  | { is: 'sent'; by: string; times: [key: string, at: number][] }
  | { is: 'added'; key: string; id: string; plan: Plan; by: string }
  | { is: 'ran'; id: string; chore: Chore; attempt: number; by: string; startedMs: number; at: number; endedAt: number }
  /** A job that is in the last store at the end. */
  | { is: 'left'; key: string; id: string; state: string }
  | { is: 'readPart'; name: string; by: string }
  | { is: 'closed'; handedOff: number; refused: number; tookMs: number }
  | { is: 'trouble'; text: string };
