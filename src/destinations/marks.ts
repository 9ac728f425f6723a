/** How long a process may stay down with a once-only batch of unknown outcome, and still not repeat it. */
export const MARK_LIFE_DAYS = 90;
