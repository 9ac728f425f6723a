/** What an error from Redis or its client means for a batch. No error from Redis is the fault of a message. */
import { codeOf, messageOf } from '../../base/errors.js';
import { BlockedError, SendError, UnreachableError } from '../contract.js';

/** Replies that pass by themselves. */
const PASSING =
  /\b(LOADING|BUSY|READONLY|MASTERDOWN|NOREPLICAS|CLUSTERDOWN|TRYAGAIN|MOVED|ASK)\b|max number of clients/;

/** Replies that need someone to act, and what to do. */
const REMEDIES: readonly (readonly [reply: RegExp, remedy: string])[] = [
  [/\bWRONGTYPE\b/, 'Rename or delete the key that is in the way, or choose another.'],
  [/\b(WRONGPASS|NOAUTH)\b/, 'Check the user name and password.'],
  [
    /\bNOPERM\b|ACL failure|user executing the script/,
    'Give the Redis user the commands and keys that the destination needs.',
  ],
  [/\bOOM\b/, 'Free memory in Redis or raise its maxmemory.'],
  [/\bMISCONF\b/, 'Redis cannot write to its disk.'],
  [/DB index|SELECT is not allowed/, 'Choose a db that the server has.'],
];

const CERTIFICATE_CODE = /CERT|UNABLE_TO_VERIFY/;

/**
 * `stage` is how far the call got. Each reply listed above comes before a script's first stored message, so it proves
 * that nothing was stored. Any other failure of a script leaves the outcome open.
 */
export function toSendError(error: unknown, stage: 'unsent' | 'sent' | 'applied'): SendError {
  if (error instanceof SendError) return error;
  // Redis cuts short the arguments that it quotes, so a password among them would not be recognised.
  const reason = messageOf(error).replace(/,? with args beginning with.*| script: [0-9a-f]{40}.*|\.$/s, '');
  const passing = PASSING.test(reason);
  const remedy = REMEDIES.find(([reply]) => reply.test(reason))?.[1];
  const options = { nothingSent: stage === 'unsent' || (stage === 'sent' && (passing || remedy !== undefined)) };

  if (remedy) return new BlockedError(`Redis refused: ${reason.replace(/\.$/, '')}. ${remedy}`, options);
  if (CERTIFICATE_CODE.test(String(codeOf(error)))) {
    return new BlockedError(`TLS to Redis failed: ${reason}. Check the certificates and tls.ca.`, options);
  }
  if (!passing && reason.startsWith('ERR ')) return new BlockedError(`Redis refused: ${reason}.`, options);
  return new UnreachableError(`Redis is unavailable: ${reason}.`, options);
}
