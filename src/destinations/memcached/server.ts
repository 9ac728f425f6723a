/** What is asked of a server before it gets a message, and what its refusals mean. */
import { BlockedError, type SendError, UnreachableError } from '../contract.js';
import { type Address, type MemcachedClient, type Reply, STORED, storing } from './client.js';

const EVICTS =
  'This memcached evicts: once it is full, it would confirm new messages and drop old ones. Start it with -M.';
const NO_CAS = 'This memcached cannot compare and swap, which keeps producers apart. Start it without -C.';
const CHECK_CREDENTIALS = 'memcached refused the connection. Check the user name and password.';
/** An item's own header takes 59 bytes of the size limit, and this leaves room to spare. */
const ITEM_OVERHEAD_BYTES = 100;

/** Signs in, and resolves to how many bytes a key and its value may have together. */
export async function admit(client: MemcachedClient, { username, password = '' }: Address): Promise<number> {
  let [reply] = await client.ask('stats settings');
  // Only when asked to: the sign-in is a `set`, which any other server would store for all to read.
  if (reply.status.includes('unauthenticated')) {
    const credentials = Buffer.from(`${username} ${password}`).toString('latin1');
    const [signIn] = username ? await client.ask(`set auth${storing(credentials)}`) : [];
    if (signIn !== STORED) throw new BlockedError(CHECK_CREDENTIALS);
    [reply] = await client.ask('stats settings');
  }
  const setting = (name: string): string | undefined => reply.items?.get(name)?.value;
  if (!setting('evictions')) throw refusal(reply);
  if (setting('evictions') !== 'off') throw new BlockedError(EVICTS);
  if (setting('cas_enabled') === 'no') throw new BlockedError(NO_CAS);
  return Number(setting('item_size_max') ?? 2 ** 20) - ITEM_OVERHEAD_BYTES;
}

export function isFull({ status }: Reply): boolean {
  return /^SERVER_ERROR out of memory/i.test(status);
}

export function refusal(reply: Reply): SendError {
  if (isFull(reply)) return new UnreachableError('memcached is full, and takes no messages for now.');
  const answered = `memcached answered ${JSON.stringify(reply.status.slice(0, 60))}`;
  return /^SERVER_ERROR|STORED$|too many open connections/i.test(reply.status)
    ? new UnreachableError(`${answered}.`)
    : new BlockedError(`${answered}. Check that the address is a memcached's own, and not a proxy's.`);
}
