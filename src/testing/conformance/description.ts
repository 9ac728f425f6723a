/** What the conformance suite must be told about a destination. */

export type ConformanceCase =
  'outage' | 'kill' | 'lostReply' | 'poison' | 'refusals' | 'oversizedBatch' | 'wrongPassword';

/** Where the destination is to connect: a proxy before the server, which breaks the network. */
export interface ConformanceAddress {
  readonly host: string;
  readonly port: number;
  /** Set in one case only, in which the destination is to log in with it. */
  readonly wrongPassword: string | undefined;
}

/** An empty queue, key or table on a running server, for one case. */
export interface ConformanceTarget {
  /** The server's. Default: 127.0.0.1. */
  readonly host?: string;
  readonly port: number;
  /** The argument for the function that makes the destination. It crosses to another process, so it holds no function. */
  options(address: ConformanceAddress): unknown;
  /** The `data` of all that has arrived, in order, repeats included. Called once, at the end. */
  read(): readonly unknown[] | Promise<readonly unknown[]>;
  close?(): unknown;
}

export interface DestinationDescription {
  /** A path, URL or package that Node can import. It is loaded in a process of its own, so that it can be killed. */
  module: string | URL;
  /** Its function that takes the target's `options` and returns the destination, or a promise of it. Default: 'default'. */
  exportName?: string;
  /** Flags for that process, such as a loader for TypeScript. */
  execArgv?: readonly string[];
  target(): ConformanceTarget | Promise<ConformanceTarget>;
  /** A value that can be pushed, and that the destination can never deliver. */
  poison?: unknown;
  /** In `oversizedBatch`, the proxy cuts a connection that sends more than this at once. Default: no limit. */
  maxRequestBytes?: number;
  /** False if the destination does not promise to keep the order. */
  ordered?: boolean;
  /** The cases that cannot apply, each with the reason. */
  skip?: Partial<Record<ConformanceCase, string>>;
  /** How long any one wait may take. Default 30,000. */
  timeoutMs?: number;
}

export interface ConformanceTest {
  readonly name: string;
  /** Why it cannot apply. `run` then does nothing. */
  readonly skip: string | undefined;
  /** Rejects with what the destination did wrong. */
  run(): Promise<void>;
}
