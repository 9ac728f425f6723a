/**
 * Many values in one script argument, as consecutive MessagePack values for Redis's `cmsgpack.unpack`. An argument for
 * each value would cost both sides more. Redis reads no `bin` type, so bytes go as `str`, which msgpackr does not do.
 */

/** `undefined` reaches the script as `false`. */
export type Value = string | Uint8Array | undefined;

/** Lua's stack holds fewer than 8,000 values. A multiple of 4, so that no message is split between two blobs. */
const VALUES_PER_BLOB = 2000;

const FALSE = 0xc2;
const STR_32 = 0xdb;
const STR_32_HEADER_BYTES = 5;

export function toBlobs(values: readonly Value[]): Buffer[] {
  const blobs: Buffer[] = [];
  for (let start = 0; start < values.length; start += VALUES_PER_BLOB) {
    blobs.push(toBlob(values.slice(start, start + VALUES_PER_BLOB)));
  }
  return blobs;
}

function toBlob(values: readonly Value[]): Buffer {
  let roomBytes = 0;
  for (const value of values) {
    if (value === undefined) roomBytes += 1;
    // A UTF-16 unit takes at most three bytes. Measuring would cost as much as writing.
    else roomBytes += STR_32_HEADER_BYTES + (typeof value === 'string' ? 3 * value.length : value.length);
  }
  const blob = Buffer.allocUnsafe(roomBytes);
  const view = new DataView(blob.buffer, blob.byteOffset, roomBytes);
  let offset = 0;
  for (const value of values) {
    if (value === undefined) {
      blob[offset++] = FALSE;
      continue;
    }
    const bodyOffset = offset + STR_32_HEADER_BYTES;
    let bodyBytes = value.length;
    if (typeof value === 'string') bodyBytes = blob.write(value, bodyOffset);
    else blob.set(value, bodyOffset);
    blob[offset] = STR_32;
    view.setUint32(offset + 1, bodyBytes);
    offset = bodyOffset + bodyBytes;
  }
  return blob.subarray(0, offset);
}
