/** The worker side of thread-stream: a plain file stream. */
import { once } from 'node:events';
import { createWriteStream, type WriteStream } from 'node:fs';

export default async function openFile({ path }: { path: string }): Promise<WriteStream> {
  const file = createWriteStream(path, { flags: 'a' });
  await once(file, 'open');
  return file;
}
