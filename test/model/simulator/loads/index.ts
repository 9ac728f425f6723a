import type { Load, Simulation } from '../simulation.js';
import { audits } from './audits.js';
import { consumers } from './consumers.js';
import { floods } from './floods.js';
import { forwarders } from './forwarders.js';
import { operator } from './operator.js';
import { pushes } from './pushes.js';
import { schedules } from './schedules.js';
import { scrubs } from './scrubs.js';
import { stories } from './stories.js';

/** Those that make the queues come first. */
export const LOADS: ((simulation: Simulation) => Load)[] = [
  consumers,
  forwarders,
  pushes,
  operator,
  schedules,
  stories,
  floods,
  scrubs,
  audits,
];
