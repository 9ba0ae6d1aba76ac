// What the processes of one cluster share: a folder, a range of loopback addresses, certificates and tokens.
import { generateKeyPairSync, randomInt, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createAuthority, writeKeyPair } from './pki.ts';

/** Fixed ports are safe on a private address. These lie below the range of outgoing connections. */
export const PORTS = { claim: 26000, etcd: 22379, etcdPeer: 22380, secure: 26443, admin: 26080 };
export const FRONT_PROXY_NAME = 'front-proxy-client';

export interface TokenUser {
  token: string;
  user: string;
  uid?: string;
  groups?: string[];
}

/** Holds a port on 127.x.y.1 for as long as the cluster lives, which makes all of 127.x.y.0/24 its own. */
async function claimSubnet() {
  for (;;) {
    const subnet = `127.${randomInt(64, 255)}.${randomInt(256)}`;
    const claim = createServer().unref().listen(PORTS.claim, `${subnet}.1`);
    try {
      await once(claim, 'listening');
      return { subnet, release: () => void claim.close() };
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error;
    }
  }
}

function tokenLine({ token, user, uid = '', groups = [] }: TokenUser): string {
  const fields = [token, user, uid, ...(groups.length > 0 ? [groups.join(',')] : [])];
  return `${fields.map((field) => `"${field.replaceAll('"', '""')}"`).join(',')}\n`;
}

export async function createSite(extraTokens: TokenUser[] = []) {
  const dir = mkdtempSync(join(tmpdir(), 'uvip-e2e-'));
  const { subnet, release } = await claimSubnet();
  let lastHost = 1;

  const write = (name: string, content: string) => {
    writeFileSync(join(dir, name), content, { mode: 0o600 });
    return join(dir, name);
  };

  const ca = await createAuthority('kubernetes');
  const frontProxyCa = await createAuthority('front-proxy-ca');
  const users = {
    admin: await ca.issue({ user: 'admin', groups: ['system:masters'] }),
    uvip: await ca.issue({ user: 'uvip' }),
    frontProxy: await frontProxyCa.issue({ user: FRONT_PROXY_NAME }),
    adminToken: { token: randomUUID() },
    /** Authenticated as `alice`, in the group `developers`, with no rights of her own. */
    alice: { token: randomUUID() },
    anonymous: {},
  };
  const tokens = [
    { ...users.adminToken, user: 'token-admin', uid: 'token-admin-uid', groups: ['system:masters'] },
    { ...users.alice, user: 'alice', uid: 'alice-uid', groups: ['developers'] },
    ...extraTokens,
  ];
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const proxyClient = writeKeyPair(join(dir, FRONT_PROXY_NAME), users.frontProxy);

  return {
    dir,
    ca,
    frontProxyCa,
    users,
    files: {
      ca: write('ca.crt', ca.cert),
      frontProxyCa: write('front-proxy-ca.crt', frontProxyCa.cert),
      proxyClientCert: proxyClient.certFile,
      proxyClientKey: proxyClient.keyFile,
      tokens: write('tokens.csv', tokens.map(tokenLine).join('')),
      serviceAccountKey: write('sa.key', privateKey.export({ type: 'sec1', format: 'pem' }).toString()),
    },
    write,
    release,
    /** A loopback address that nothing else on this machine uses. */
    newAddress(): string {
      if (lastHost === 254) throw new Error('this cluster has no address left');
      return `${subnet}.${++lastHost}`;
    },
  };
}

export type Site = Awaited<ReturnType<typeof createSite>>;
