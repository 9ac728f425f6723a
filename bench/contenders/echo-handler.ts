/** Runs in a thread or a child process, of Spillway's or of BullMQ's. */
export default async function echo({ data }: { data: unknown }): Promise<unknown> {
  return data;
}
