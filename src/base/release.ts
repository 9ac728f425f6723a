/** The version in package.json, which a bundle may not have beside it. A test keeps the two the same. */
export const RELEASE = '0.3.0';
