import { ID_LENGTH } from '../../base/in-place.js';
import { checkOptions, integer } from '../../base/options.js';
import type { Destination } from '../contract.js';
import { VALUE_HEADER_BYTES } from './blob.js';
import { COMMON_RULES, type RedisDestinationOptions, redisDestination } from './destination.js';

export interface RedisStreamOptions<T = unknown> extends RedisDestinationOptions<T> {
  /** Redis deletes the oldest entries beyond this many, read or not. Default: no limit. */
  maxLength?: number;
}

/** XADD trims, since an XTRIM that an ACL refused would leave a batch stored and not marked. */
function writeBlob(maxLength: number | undefined): string {
  // Trimming once for many entries is cheaper.
  const trim = maxLength ? `'MAXLEN', i + 4 > #values and '${maxLength}' or '${Number.MAX_SAFE_INTEGER}', ` : '';
  const add = `call('XADD', key, ${trim}'*', 'id', id, 'data', data`;
  return `
  local values = { cmsgpack.unpack(blob) }
  for i = 1, #values, 4 do
    local id, data, name, headers = values[i], values[i + 1], values[i + 2], values[i + 3]
    if name and headers then ${add}, 'name', name, 'headers', headers)
    elseif name then ${add}, 'name', name)
    elseif headers then ${add}, 'headers', headers)
    else ${add}) end
  end`;
}

/** Adds each message to a Redis stream, once, with the fields `id`, `data` and, where set, `name` and `headers`. */
export function redisStream<T = unknown>(options: RedisStreamOptions<T>): Destination<T> {
  checkOptions('redisStream', options, { ...COMMON_RULES, maxLength: integer(1) });
  return redisDestination(options, {
    call: 'redisStream',
    lengthCommand: 'XLEN',
    batchSize: 4000,
    writeBlob: writeBlob(options.maxLength),
    extraBytes: 2 * VALUE_HEADER_BYTES + ID_LENGTH + 2,
    addValues(blob, message, body) {
      const { name, headers } = message;
      blob.begin().addId(message);
      blob.end();
      blob.addBody(body);
      blob.addText(name);
      blob.addText(headers && JSON.stringify(headers));
    },
  });
}
