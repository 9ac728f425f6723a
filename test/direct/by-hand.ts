/** The real client's end of a tap, on a producer of a store that the test turns by hand. */
import { LaneReader } from '../../dist/client/direct/lane-reader.js';
import { Board } from '../../dist/ipc/board.js';
import { TapTable } from '../../dist/ipc/taps.js';

export function sessionOf(folder, producer) {
  const { spare, salt } = producer.control;
  const lanes = new LaneReader(folder, producer);
  return { producer, lanes, board: new Board(spare), taps: new TapTable(spare, salt), client: { nudge() {} } };
}
