import type { Row } from '../harness/row.js';
export const WIDE_ROWS: readonly Row[] = [];
