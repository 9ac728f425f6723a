/** One thread's hold on one folder: its lane and its client. Every `open` of that folder on the thread shares it. */
import { getRandomValues } from 'node:crypto';
import { Board } from '../ipc/board.js';
import type { Request } from '../ipc/calls.js';
import { EngineClient } from '../ipc/client.js';
import { TapTable } from '../ipc/taps.js';
import { restartHeartbeat } from '../ownership/heartbeat.js';
import { afterCleanStop } from '../recovery/clean-stop.js';
import { controlPath } from '../ring/control.js';
import { Producer } from '../ring/producer.js';
import { LaneReader } from './direct/lane-reader.js';
import { EventDispatcher } from './events.js';
import { ProgressReports } from './jobs/progress.js';
import { Flusher } from './push/flusher.js';
import { Limiter } from './push/limiter.js';

export class Session {
  readonly folder: string;
  readonly client: EngineClient;
  readonly events: EventDispatcher;
  readonly producer: Producer;
  readonly board: Board;
  readonly taps: TapTable;
  readonly lanes: LaneReader;
  readonly limiter: Limiter;
  readonly flusher: Flusher;
  readonly progress: ProgressReports;
  /** How many of this thread's consumers (above 0) or forwarders (below 0) each queue has. */
  readonly readers = new Map<string, number>();
  #nextConsumer = 1;
  #nextFamily: number | undefined;

  private constructor(folder: string, client: EngineClient, events: EventDispatcher, laneBytes: number) {
    this.folder = folder;
    this.client = client;
    this.events = events;
    this.producer = new Producer(folder, laneBytes, (nudge) => client.nudge(nudge));
    this.flusher = new Flusher(folder, this.producer, client);
    this.progress = new ProgressReports(client);
    this.limiter = new Limiter(this.producer, (queue) => this.readers.has(queue));
    this.board = new Board(this.producer.control.spare);
    this.taps = new TapTable(this.producer.control.spare, this.producer.control.salt);
    this.lanes = new LaneReader(folder, this.producer);
    client.folderWatch.pin(controlPath(folder)).pin(this.producer.lanePath);
    client.watchdog.watch(this.producer.control);
    events.onChange = () => client.subscribe(events.subscription());
    client.onConnect.add(events.onChange);
    events.onChange();
    client.watchReach((canReach) => this.producer.setCanNudge(canReach));
    client.onCutOff = () => this.producer.cutOff();
  }

  static async start(folder: string, laneBytes: number): Promise<Session> {
    const events = new EventDispatcher();
    const client = EngineClient.create(folder, (event) => events.dispatch(event));
    try {
      const withoutEngine = afterCleanStop(folder, () => {
        const session = new Session(folder, client, events, laneBytes);
        restartHeartbeat(session.producer.control);
        return session;
      });
      if (withoutEngine) {
        client.startLate();
        return withoutEngine;
      }
      // Otherwise the ring is ours to touch only once an engine has recovered it.
      client.start();
      await client.callUnlessLate('configure', {});
      return new Session(folder, client, events, laneBytes);
    } catch (error) {
      events.start();
      await client.close();
      throw error;
    }
  }

  /** Limits that a frozen owner cannot take now are set when it goes on. Until then the stored ones hold. */
  async configure(limits: Request<'configure'>): Promise<void> {
    if (this.limiter.isStored(limits)) {
      this.client.callInBackground('configure', limits);
      return;
    }
    const mustWait = this.limiter.mayDropWithout(limits);
    await (mustWait ? this.client.call('configure', limits) : this.client.callUnlessLate('configure', limits));
  }

  nextConsumerId(): number {
    return this.#nextConsumer++;
  }

  /** From a random start of 52 bits, so that no two stores share one, and rising, so that their rows lie together. */
  nextFamily(): number {
    this.#nextFamily ??= Number(getRandomValues(new BigUint64Array(1))[0] >> 12n);
    return this.#nextFamily++;
  }

  async close(): Promise<void> {
    this.lanes.close();
    await Promise.all([this.flusher.closeLane(), this.client.close()]);
  }
}
