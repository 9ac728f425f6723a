export { actAsCommand } from './precedence.js';
