/** Bugs that the simulator must find, each a change to one file of `dist`. `npm run simulate -- --planted` tries them. */
import type { Edit } from './machine/product.js';

export const PLANTED: Record<string, Edit> = {};
