import { directory } from './directory.js';
import type { Place } from './place.js';
import { s3 } from './s3.js';
import { loadS3Library } from './s3-library.js';

/** The place that a command line names: `s3://bucket/prefix`, with the SDK's own settings, or a folder's path. */
export function placeAt(text: string): Place {
  const [, bucket, prefix] = /^s3:\/\/([^/]*)\/?(.*)$/is.exec(text) ?? [];
  if (bucket === undefined) return directory(text);
  const { S3Client } = loadS3Library();
  // Other servers than Amazon's seldom have a host name for each bucket.
  const forcePathStyle = Boolean(process.env.AWS_ENDPOINT_URL_S3 || process.env.AWS_ENDPOINT_URL);
  return s3({ client: new S3Client({ forcePathStyle }), bucket, prefix });
}
