// Certificates for one run. Keys are EC, which take a millisecond to make.
import 'reflect-metadata';
import * as x509 from '@peculiar/x509';
import { KeyObject } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { isIP } from 'node:net';

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const HOUR = 3_600_000;

/** PEM text. `cert` includes any intermediate CAs. */
export interface KeyPair {
  cert: string;
  key: string;
}

export interface CertificateOptions {
  /** The common name. */
  user?: string;
  /** One O each. */
  groups?: string[];
  /** More subject attributes, by short name or OID. */
  attributes?: Record<string, string>;
  /** DNS names and addresses. With any, the default usage is `server`. */
  hosts?: string[];
  usages?: ('client' | 'server')[];
  notBefore?: Date;
  notAfter?: Date;
}

export interface Authority extends KeyPair {
  issue(options: CertificateOptions): Promise<KeyPair>;
  intermediate(name: string): Promise<Authority>;
}

interface Signer {
  certificate: x509.X509Certificate;
  privateKey: CryptoKey;
}

function subjectOf({ user, groups = [], attributes = {} }: CertificateOptions): x509.Name {
  const pairs = [
    ...groups.map((group) => ['O', group]),
    ...(user ? [['CN', user]] : []),
    ...Object.entries(attributes),
  ];
  // Given as objects, values are taken as they are; as strings, their quotes and escapes would be parsed.
  return new x509.Name(pairs.map(([type, value]) => ({ [type]: [{ utf8String: value }] })));
}

async function sign(options: CertificateOptions, extensions: x509.Extension[], issuer?: Signer) {
  const { publicKey, privateKey } = await crypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
  const subject = subjectOf(options);
  const certificate = await x509.X509CertificateGenerator.create({
    subject,
    issuer: issuer?.certificate.subjectName ?? subject,
    notBefore: options.notBefore ?? new Date(Date.now() - HOUR),
    notAfter: options.notAfter ?? new Date(Date.now() + 365 * 24 * HOUR),
    publicKey,
    signingKey: issuer?.privateKey ?? privateKey,
    signingAlgorithm: ALGORITHM,
    extensions: [
      ...extensions,
      await x509.SubjectKeyIdentifierExtension.create(publicKey),
      await x509.AuthorityKeyIdentifierExtension.create(issuer?.certificate.publicKey ?? publicKey),
    ],
  });
  const key = KeyObject.from(privateKey).export({ type: 'sec1', format: 'pem' }).toString();
  return { certificate, privateKey, cert: `${certificate.toString('pem')}\n`, key };
}

function leafExtensions({ hosts = [], usages = [hosts.length > 0 ? 'server' : 'client'] }: CertificateOptions) {
  const { clientAuth, serverAuth } = x509.ExtendedKeyUsage;
  const names = hosts.map((value) => ({ type: isIP(value) ? ('ip' as const) : ('dns' as const), value }));
  return [
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    new x509.ExtendedKeyUsageExtension(usages.map((usage) => (usage === 'client' ? clientAuth : serverAuth))),
    ...(names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names)] : []),
  ];
}

async function authority(name: string, parent?: Signer, parentChain = ''): Promise<Authority> {
  const extensions = [
    new x509.BasicConstraintsExtension(true, undefined, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.digitalSignature, true),
  ];
  const self = await sign({ user: name }, extensions, parent);
  const chain = parent ? self.cert + parentChain : '';
  return {
    cert: self.cert,
    key: self.key,
    async issue(options) {
      const { cert, key } = await sign(options, leafExtensions(options), self);
      return { cert: cert + chain, key };
    },
    intermediate: (childName) => authority(childName, self, chain),
  };
}

export function createAuthority(name: string): Promise<Authority> {
  return authority(name);
}

/** Writes `<stem>.crt` and `<stem>.key`, and gives their paths. */
export function writeKeyPair(stem: string, pair: KeyPair): { certFile: string; keyFile: string } {
  const files = { certFile: `${stem}.crt`, keyFile: `${stem}.key` };
  writeFileSync(files.certFile, pair.cert);
  writeFileSync(files.keyFile, pair.key, { mode: 0o600 });
  return files;
}
