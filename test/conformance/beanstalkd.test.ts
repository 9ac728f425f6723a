import { startBeanstalkd } from '../support/beanstalkd.js';
import { conforms, PROXY_LIMIT_BYTES } from '../support/conformance.js';

conforms('beanstalkd', {
  module: 'spillway/beanstalkd',
  exportName: 'beanstalkd',
  poison: 'x'.repeat(70_000),
  maxRequestBytes: PROXY_LIMIT_BYTES,
  skip: { wrongPassword: 'beanstalkd has no passwords' },
  async target() {
    const server = await startBeanstalkd();
    return {
      port: server.port,
      options: ({ host, port }) => ({ connection: { host, port }, tube: 'jobs' }),
      read: () => server.takeValues('jobs'),
      close: () => server.dispose(),
    };
  },
});
