import type { Load, Simulation } from '../simulation.js';
import { audits } from './audits.js';
import { consumers } from './consumers.js';
import { floods } from './floods.js';
import { forwarders } from './forwarders.js';
import type { Fleet } from './handoff/fleet.js';
import { timetables } from './handoff/timetables.js';
import { traffic } from './handoff/traffic.js';
import { operator } from './operator.js';
import { pushes } from './pushes.js';
import { schedules } from './schedules.js';
import { scrubs } from './scrubs.js';
import { steps } from './steps.js';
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
  steps,
  scrubs,
  audits,
];

/** In place of those, in a seed with several instances. */
export const HANDOFF_LOADS: ((simulation: Simulation, fleet: Fleet) => Load)[] = [traffic, timetables, steps];
