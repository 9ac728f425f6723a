/** What goes wrong, by name. Each seed has some of these. Those of handlers and brokers are with their loads. */
import { MOMENT_MS } from './book.js';
import type { Process, Step } from './machine/machine.js';
import type { Socket } from './machine/network.js';
import type { Simulation } from './simulation.js';

const STEPS: Record<'app' | 'engine', Step[]> = {
  app: ['read', 'write', 'write', 'send', 'call', 'call'],
  engine: ['read', 'write', 'write', 'send', 'call', 'before commit', 'before commit', 'after commit', 'after commit'],
};
export const ENGINE_CODES = ['ERR_ENGINE', 'ERR_OWNER_UNRESPONSIVE'];

/** Strikes some process of a role: now, or at one of its next steps. */
function strike(simulation: Simulation, role: 'app' | 'engine', hit: (process: Process, where: string) => void): void {
  const { random, machine } = simulation;
  const process = random.pick(machine.processes.filter((each) => each.role === role));
  if (!process) return;
  const step = random.pick(STEPS[role]);
  if (random.chance(0.2)) hit(process, 'between tasks');
  else {
    const where = step.endsWith('commit') ? step : `at a ${step}`;
    process.trap = {
      step,
      count: Math.floor(random.scale(1, step.endsWith('commit') ? 4 : 30)),
      spring: () => hit(process, where),
    };
  }
}

export function stall(simulation: Simulation, process: Process, where: string, ...codes: string[]): void {
  const { random, machine } = simulation;
  const durationMs = random.chance(0.1) ? random.scale(5000, 15_000) : random.scale(10, 1500);
  simulation.disturb(`an ${process.role} stalls ${where}`, durationMs, ...codes);
  // The timer that ends the trouble may be held up with it.
  if (simulation.diskTrouble.since(simulation.now())) simulation.diskTrouble.note(durationMs + 2000);
  // An app in whose task an engine runs stands still with it.
  if (where !== 'between tasks' && machine.processes.some(({ role, isOnStack }) => role === 'app' && isOnStack))
    simulation.heldApps.note(durationMs);
  if (process.isOnStack && where !== 'between tasks') machine.hold(process, durationMs);
  else process.stalledUntilMs = machine.nowMs + durationMs;
}

function breakDisk(simulation: Simulation, what: string, state: 'isFull' | 'isFailing', ...codes: string[]): void {
  const { disk } = simulation.computer;
  if (disk[state]) return;
  const durationMs = simulation.random.scale(20, 3000);
  simulation.disturb(what, durationMs, 'ERR_STORE_FULL', ...codes);
  simulation.diskTrouble.note(durationMs + 2000);
  // A failed write on a disk that has little room is taken for a full one.
  if (disk.isTight) simulation.expectedCodes.add('ERR_DISK_FULL');
  // An engine that cannot empty its store starts again.
  if (simulation.fleet) simulation.expectedCodes.add('ERR_ENGINE');
  disk[state] = true;
  simulation.machine.after(durationMs, () => {
    disk[state] = false;
  });
}

/** With `learnsLate`, the other end may have connected again before this one sees the cut. */
export function cut(simulation: Simulation, socket: Socket | undefined, learnsLate = false): void {
  // One that has yet to be accepted has no listener for an error.
  if (!socket?.peer?.listenerCount('error') || !socket.listenerCount('error')) return;
  simulation.disturb('a connection is cut');
  if (learnsLate) socket.quietUntilMs = simulation.now() + 100;
  socket.peer.destroy(new Error('read ECONNRESET'));
  if (!learnsLate) socket.destroy(new Error('read ECONNRESET'));
}

function cutPower(simulation: Simulation): void {
  const { machine, computer } = simulation;
  const nowMs = simulation.now();
  for (const message of simulation.books.flatMap(({ messages }) => messages)) {
    const storedByMs = message.returnedAtMs + MOMENT_MS;
    const hadTime =
      storedByMs < Math.min(nowMs, message.app.endedAtMs) && simulation.isCalm(message.beganAtMs, storedByMs);
    message.mayBeLost ||= !message.isDurable && !hadTime;
  }
  simulation.powerCutsAtMs.push(nowMs);
  simulation.disturb('power cut', 0, 'ERR_UNFLUSHED_LOST');
  simulation.isPowerOff = true;
  for (const process of machine.processes) if (process !== machine.world) machine.kill(process);
  const boot = (): void => {
    if (machine.unclosed.size > 0) machine.after(5, boot);
    else {
      computer.disk.losePower();
      simulation.isPowerOff = false;
    }
  };
  // By then, no request is still on its way to a broker.
  machine.after(25, boot);
}

/** The engine is held back, so that only the flush can have made the last pushes durable. */
function cutPowerAfterFlush(simulation: Simulation): void {
  const { machine, random, computer } = simulation;
  const app = random.pick(simulation.apps);
  if (!app?.isOpen) return;
  computer.disk.snapshot();
  simulation.disturb('power cut after a flush', 300);
  for (const process of machine.processes) if (process.role === 'engine') process.stalledUntilMs = machine.nowMs + 300;
  for (let count = 0; count < 3; count++) simulation.act(app);
  app.post(async () => {
    await app.flush();
    machine.after(0, () => simulation.isFaulty && !simulation.isPowerOff && cutPower(simulation));
  });
}

export const FAULTS: Record<string, (simulation: Simulation) => void> = {
  'kill an engine': (simulation) =>
    strike(simulation, 'engine', (process, where) => {
      simulation.disturb(`an engine is killed ${where}`, 0, ...ENGINE_CODES);
      simulation.machine.kill(process);
    }),
  'kill an app': (simulation) =>
    strike(simulation, 'app', (process, where) => {
      simulation.disturb(`an app is killed ${where}`);
      simulation.machine.kill(process);
    }),
  'stall an engine': (simulation) =>
    strike(simulation, 'engine', (process, where) => stall(simulation, process, where, ...ENGINE_CODES)),
  'stall an app': (simulation) => strike(simulation, 'app', (process, where) => stall(simulation, process, where)),
  'power cut'(simulation) {
    const { random } = simulation;
    if (random.chance(0.3)) cutPowerAfterFlush(simulation);
    else strike(simulation, random.pick(['app', 'engine']), () => cutPower(simulation));
  },
  'cut a connection': (simulation) =>
    // Just after a commit, its replies are what is lost.
    strike(simulation, 'engine', () =>
      cut(simulation, simulation.random.pick([...simulation.computer.network.sockets])),
    ),
  'delay frames'(simulation) {
    const socket = simulation.random.pick([...simulation.computer.network.sockets]);
    if (!socket) return;
    const durationMs = simulation.random.scale(10, 2000);
    simulation.disturb('frames are delayed', durationMs);
    socket.quietUntilMs = Math.max(socket.quietUntilMs, simulation.now() + durationMs);
  },
  'full disk': (simulation) => breakDisk(simulation, 'the disk is full', 'isFull', 'ERR_DISK_FULL'),
  'failing disk': (simulation) => breakDisk(simulation, 'writes fail', 'isFailing', 'ERR_STORAGE'),
  'clock jump'(simulation) {
    const { random, machine } = simulation;
    const jumpMs = random.scale(10, 5000) * random.pick([-1, 1]);
    simulation.highestWallMs();
    simulation.disturb(jumpMs < 0 ? 'the clock is set back' : 'the clock is set forward');
    simulation.clockJumps.note();
    machine.wallOffsetMs += jumpMs;
  },
  'close and reopen'(simulation) {
    const { random, apps } = simulation;
    const timeoutMs = random.pick([0, 20, 1000]);
    for (const app of random.chance(0.5) ? apps : [random.pick(apps)]) {
      if (!app?.isOpen) continue;
      simulation.disturb('an app closes', timeoutMs);
      app.post(() => {
        if (simulation.uses('SIGTERM', 0.5)) app.hearStopSignal();
        return random.chance(0.8) ? app.close({ timeoutMs }) : app.exit();
      });
    }
  },
};
