export const PROTOCOL_VERSION = 1;

export type Hello = { protocol: number; isReturning?: boolean };
export type Welcome = { storeId: string };
