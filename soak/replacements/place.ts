import { join } from 'node:path';
import { directory, type Place, s3 } from 'spillway/handoff';
import type { Setting } from './facts.js';

/** The environment names the S3 server. Its library is slow to load, so only a run with a bucket does that. */
export async function placeOf({ folder, bucket }: Setting): Promise<Place> {
  if (bucket === undefined) return directory(join(folder, 'place'));
  const { S3Client } = await import('@aws-sdk/client-s3');
  return s3({ client: new S3Client(), bucket });
}
