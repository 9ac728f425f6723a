/**
 * The bytes of an object in a place, be it a manifest or a part. The checksum is a CRC-32 of the object's name and of all
 * that follows it. The head is JSON, and it and the records are each compressed with Brotli.
 *
 *   | "SPILLWAY" | format: u32 | checksum: u32 | size of the compressed head: u32 | size of the records: u32 | head | records |
 */
import { brotliCompress, brotliDecompress, constants, crc32 } from 'node:zlib';
import { FORMAT_VERSION } from '../base/format.js';

const MAGIC = Buffer.from('SPILLWAY');
const HEADER_BYTES = 24;
const CHECKED_FROM = 16;
const HEAD_MAX_BYTES = 2 ** 28;
const CHUNK_MIN_BYTES = 1024;

/** `newer` may well be sound. */
export type Flaw = 'damaged' | 'foreign' | 'newer' | 'missing';
export type Contents<Head> = Readonly<{ head: Head; records: Buffer }>;

export async function packObject(name: string, head: unknown, records: Uint8Array = new Uint8Array()): Promise<Buffer> {
  const [packedHead, packedRecords] = await Promise.all([Buffer.from(JSON.stringify(head)), records].map(compress));
  const bytes = Buffer.concat([MAGIC, Buffer.alloc(HEADER_BYTES - MAGIC.length), packedHead, packedRecords]);
  bytes.writeUInt32LE(FORMAT_VERSION, 8);
  bytes.writeUInt32LE(packedHead.length, 16);
  bytes.writeUInt32LE(records.length, 20);
  bytes.writeUInt32LE(checksumOf(name, bytes), 12);
  return bytes;
}

export async function unpackObject<Head>(name: string, stored: Uint8Array | undefined): Promise<Contents<Head> | Flaw> {
  if (!stored) return 'missing';
  const bytes = Buffer.from(stored.buffer, stored.byteOffset, stored.length);
  if (bytes.length < HEADER_BYTES || !MAGIC.equals(bytes.subarray(0, MAGIC.length))) return 'damaged';
  if (bytes.readUInt32LE(8) > FORMAT_VERSION) return 'newer';
  if (bytes.readUInt32LE(12) !== checksumOf(name, bytes)) return 'damaged';
  const recordsAt = HEADER_BYTES + bytes.readUInt32LE(16);
  const recordsBytes = bytes.readUInt32LE(20);
  try {
    const head = await decompress(bytes.subarray(HEADER_BYTES, recordsAt), HEAD_MAX_BYTES, 0);
    const records = await decompress(bytes.subarray(recordsAt), recordsBytes + 1, recordsBytes + 1);
    return { head: JSON.parse(head.toString()), records };
  } catch {
    return 'damaged';
  }
}

function checksumOf(name: string, bytes: Buffer): number {
  return crc32(bytes.subarray(CHECKED_FROM), crc32(name));
}

/** At a quality that keeps up with a disk, also for bytes that do not compress. */
function compress(bytes: Uint8Array): Promise<Buffer> {
  const params = { [constants.BROTLI_PARAM_QUALITY]: 1, [constants.BROTLI_PARAM_SIZE_HINT]: bytes.length };
  const chunkSize = CHUNK_MIN_BYTES + (bytes.length >> 3);
  return new Promise((resolve, reject) => {
    brotliCompress(bytes, { params, chunkSize }, (error, result) => (error ? reject(error) : resolve(result)));
  });
}

function decompress(bytes: Buffer, maxOutputLength: number, expectedBytes: number): Promise<Buffer> {
  const chunkSize = Math.max(expectedBytes, 16 * CHUNK_MIN_BYTES);
  return new Promise((resolve, reject) => {
    brotliDecompress(bytes, { maxOutputLength, chunkSize }, (error, result) =>
      error ? reject(error) : resolve(result),
    );
  });
}
