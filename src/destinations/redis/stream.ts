import { checkOptions } from '../../base/options.js';
import type { Destination } from '../contract.js';
import { COMMON_RULES, type RedisDestinationOptions, redisDestination } from './destination.js';

const WRITE_BLOB = `
  local values = { cmsgpack.unpack(blob) }
  for i = 1, #values, 4 do
    local id, data, name, headers = values[i], values[i + 1], values[i + 2], values[i + 3]
    if name and headers then call('XADD', key, '*', 'id', id, 'data', data, 'name', name, 'headers', headers)
    elseif name then call('XADD', key, '*', 'id', id, 'data', data, 'name', name)
    elseif headers then call('XADD', key, '*', 'id', id, 'data', data, 'headers', headers)
    else call('XADD', key, '*', 'id', id, 'data', data) end
  end`;

/** Adds each message to a Redis stream, once, with the fields `id`, `data` and, where set, `name` and `headers`. */
export function redisStream<T = unknown>(options: RedisDestinationOptions<T>): Destination<T> {
  checkOptions('redisStream', options, COMMON_RULES);
  return redisDestination(options, {
    call: 'redisStream',
    lengthCommand: 'XLEN',
    batchSize: 4000,
    writeBlob: WRITE_BLOB,
    addValues: (values, body, { id, name, headers }) => values.push(id, body, name, headers && JSON.stringify(headers)),
  });
}
