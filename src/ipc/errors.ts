import { SpillwayError } from '../base/errors.js';

export function closedError(): SpillwayError {
  return new SpillwayError('ERR_CLOSED', 'The store is closed. Open it again to use it.');
}
