/** UTF-8 would put U+FFFD in place of half a character, and say nothing. */
export function wellFormed(text: string): string {
  if (!text.isWellFormed()) throw new TypeError('A string holds a lone surrogate, which UTF-8 cannot store.');
  return text;
}

/** Bytes are copied, since the user's function that returned them may reuse its buffer for the next message. */
export function toOwnBytes(given: string | Uint8Array): Buffer {
  return Buffer.from(typeof given === 'string' ? wellFormed(given) : given);
}
