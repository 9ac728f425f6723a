import { type Rule, rule } from '../base/options.js';
import type { Store } from '../client/store.js';

export const STORE: Rule = rule('an open store', (value) => typeof (value as Store | undefined)?.queue === 'function');
