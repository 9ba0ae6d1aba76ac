// The nodes' network: a bridge in the suite's own namespace, which has no link to anywhere else.
import { execFileSync } from 'node:child_process';

export const BRIDGE = 'nodes';

/** All from the ranges for documentation. */
export const ADDRESSES = {
  operator: '192.0.2.1',
  virtual: '192.0.2.100',
  node: (number: number) => `192.0.2.${10 + number}`,
  podsOf: (number: number) => `198.51.100.${32 * number}/27`,
  services: '203.0.113.0/24',
};

export function ip(command: string): string {
  return execFileSync('ip', command.split(' '), { encoding: 'utf8' });
}

export function createNetwork(): void {
  if (ip('-6 route show') + ip('-4 route show table all') !== '') {
    throw new Error('The suite needs an empty network namespace. Start it with: npm run e2e:cluster');
  }
  ip('link set lo up');
  // A bridge without an address of its own takes that of a port, and so changes it as nodes are added.
  ip(`link add ${BRIDGE} up address 02:00:00:00:00:01 type bridge`);
  ip(`address add ${ADDRESSES.operator}/24 dev ${BRIDGE}`);
}
