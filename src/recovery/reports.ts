export interface VerifyReport {
  /** Nothing is wrong. */
  ok: boolean;
  /** The folder was in use, so its owner did the reading. */
  live: boolean;
  rowCount: number;
  /** Readable messages in any state, in the data file and the lanes. */
  messageCount: number;
  /** One sentence each. */
  problems: string[];
}

export interface SalvageReport {
  /** No message is known to be lost. The store can be opened either way. */
  ok: boolean;
  /** The data file was replaced. */
  rebuilt: boolean;
  /** Messages in any state that the data file now holds. */
  messageCount: number;
  /** At least this many are lost. */
  lostCount: number;
  /** What was found and what was done about it, one sentence each. Empty for a sound store. */
  problems: string[];
}
