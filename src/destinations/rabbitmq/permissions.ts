/**
 * RabbitMQ closes the channel on a `userId` or a topic that the user may not use, and the confirms of the messages
 * before it are lost. So the first message with each is published alone. Topics are rarely restricted, and are tried
 * in this way only once one has been refused.
 */
import type { Publication } from './publication.js';

const REMEMBERED_MAX = 10_000;

export class Permissions {
  readonly #userIds = new Set<string>();
  #topics: Set<string> | undefined;

  isKnownToAllow({ routingKey, properties: { userId } }: Publication): boolean {
    // A user who may publish under two different userIds may impersonate, and so may use any.
    const allowsUserId = userId === undefined || this.#userIds.size > 1 || this.#userIds.has(userId);
    return allowsUserId && (this.#topics?.has(routingKey) ?? true);
  }

  allowed({ routingKey, properties: { userId } }: Publication): void {
    if (userId !== undefined && this.#userIds.size < 2) this.#userIds.add(userId);
    if (this.#topics?.size === REMEMBERED_MAX) this.#topics.clear();
    this.#topics?.add(routingKey);
  }

  /** A message in a batch was refused for this, so what is known to be allowed must be tried again. */
  doubt(refused: 'userId' | 'topic'): void {
    if (refused === 'userId') this.#userIds.clear();
    else this.#topics = new Set();
  }
}
