import { messageOf, type PlainError } from '../../base/errors.js';
import { checkValue } from '../../base/options.js';
import { callSync, type InContext } from '../../base/user-code.js';
import { type ConsumerSettings, defaultBackoffMs, retryDelay } from './options.js';

/** The wait before a retry. If the user's function fails, `onError` hears of it and the default applies. */
export function checkedBackoffMs(
  { backoffMs }: ConsumerSettings,
  attempt: number,
  error: unknown,
  inContext: InContext,
  onError: (error: PlainError) => void,
): number {
  try {
    const delayMs = inContext(() => callSync('backoff', () => backoffMs(attempt, error), undefined));
    checkValue('backoff', 'its result', delayMs, retryDelay);
    return delayMs;
  } catch (fault) {
    const message = `The backoff function failed, so the default backoff is used: ${messageOf(fault)}`;
    onError({ code: 'ERR_INVALID_OPTION', message });
    return defaultBackoffMs(attempt);
  }
}
