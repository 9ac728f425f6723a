import { isMainThread } from 'node:worker_threads';

export default ({ data }) => {
  while (data === 'spin');
  return { data, isMainThread };
};
