/** Families in exported lines. A parent and its children may be in different files, which may be pushed in any order. */
import { toFailure } from '../base/failure.js';
import {
  type Birth,
  CHILDREN_MAX,
  type ChildEnd,
  END_STATES,
  type EndState,
  formatEnd,
  type Kin,
} from '../base/family.js';
import { checkOptions, checkValue, integer, matching, oneOf, required, rule } from '../base/options.js';
import { Region } from '../base/region.js';
import { toStoredMessage } from '../client/messages.js';
import type { StoredMessage } from '../index.js';
import { failureAt, Kind, newRecord } from '../ring/envelope.js';

const FAMILY_RULES = { family: required(integer(0)), total: required(integer(1, CHILDREN_MAX)) };
const BIRTH_RULES = { ...FAMILY_RULES, index: required(integer(0)) };
const ID = matching('an id, as export prints it', /^([0-9a-v]{11}-[0-9a-v]{14})?$/);
const STRING = rule('a string', (value) => typeof value === 'string');
const ERROR_RULES = { name: required(STRING), message: required(STRING), stack: STRING, code: STRING };

function birthField([family, index, total]: Birth): string {
  return JSON.stringify({ family, index, total });
}

function birthOf(field: string, value: unknown): Birth {
  checkOptions(field, value, BIRTH_RULES);
  const { family, index, total } = value as Record<string, number>;
  if (index >= total) throw new Error(`${field}: index must be below total.`);
  return [family, index, total];
}

/** With a comma before each. */
export function kinFields({ childOf, parentOf }: Kin = {}): string {
  const child = childOf ? `,"childOf":${birthField(childOf)}` : '';
  return parentOf ? `${child},"parentOf":{"family":${parentOf[0]},"total":${parentOf[1]}}` : child;
}

export function kinOfLine({ childOf, parentOf, children }: Record<string, unknown>): Kin | undefined {
  if (children !== undefined && parentOf === undefined)
    throw new Error('It is a parent, and only spillway export prints what one needs of its children.');
  if (childOf === undefined && parentOf === undefined) return undefined;
  if (parentOf !== undefined) checkOptions('parentOf', parentOf, FAMILY_RULES);
  const { family, total } = (parentOf ?? {}) as Record<string, number>;
  return {
    childOf: childOf === undefined ? undefined : birthOf('childOf', childOf),
    parentOf: parentOf === undefined ? undefined : [family, total],
    isImported: true,
  };
}

/** The fields of a child's end, and its result as a message, if it has one. */
export function endFields(birth: Birth, { state, id, failure, value }: ChildEnd): [string, StoredMessage | undefined] {
  const record = value && Region.of(value);
  // A value that could not be encoded holds the reason.
  const reason = record ? failureAt(record, 0) : '';
  const error = reason === '' ? failure : { name: 'SpillwayError', code: 'ERR_ENCODE', message: reason };
  const fields = `"endOf":${birthField(birth)},"id":${JSON.stringify(id)},"state":"${state}"`;
  if (error) return [`${fields},"error":${JSON.stringify(error)}`, undefined];
  return [fields, record && toStoredMessage(record, 0, 'completed')];
}

/** `result` is the line's body, if it has one. */
export function endOfLine(line: Record<string, unknown>, result: Buffer | undefined): { kin: Kin; bytes: Buffer } {
  const { id, state, error, codec } = line;
  const endOf = birthOf('endOf', line.endOf);
  checkOptions('endOf', { id, state }, { id: required(ID), state: required(oneOf(...END_STATES)) });
  if (state !== 'completed' || error !== undefined) checkOptions('error', error, ERROR_RULES);
  if (result) checkValue('endOf', 'codec', codec, oneOf('json', 'msgpack', 'raw', 'bytes'));
  const failure = error === undefined ? undefined : toFailure(Object.assign(new Error(), { stack: undefined }, error));
  const value = result && newRecord(0, 0, Kind[codec as 'json'], undefined, result).bytes;
  return {
    kin: { endOf, isImported: true },
    bytes: formatEnd({ state: state as EndState, id: id as string, failure, value }),
  };
}
