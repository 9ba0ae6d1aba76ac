import { createPrivateKey, X509Certificate, type KeyObject } from 'node:crypto';
import { createSecureContext } from 'node:tls';
import { errorMessage } from '../runtime/log.ts';

export type Certificates = readonly [X509Certificate, ...X509Certificate[]];

/** `cert` and `key` are clean PEM, ready for Node's TLS options. */
export interface KeyPair {
  readonly leaf: X509Certificate;
  readonly cert: string;
  readonly key: string;
}

/** PEM text, and what to call it in an error. */
export interface Pem {
  readonly text: string;
  readonly source: string;
}

const BLOCK = /-----BEGIN ([A-Z0-9 ]+)-----([^]*?)-----END \1-----/g;
const CUT_IN_LABEL = /\n(?:-{1,5}|-----BE?G?I?)$/;

/** The blocks with a matching label, without the comments, indentation and line endings around them. */
function blocks({ text, source }: Pem, label: RegExp): string[] {
  const uncommented = text.replace(/^[ \t]*#.*$/gm, '');
  const found = [...uncommented.matchAll(BLOCK)];
  if (found.length !== uncommented.split('-----BEGIN').length - 1 || CUT_IN_LABEL.test(uncommented)) {
    throw new Error(`${source} has a PEM block that doesn't end: is the file cut short?`);
  }
  return found
    .filter(([, name = '']) => label.test(name))
    .map(([, name, body = '']) => {
      const lines = body.trim().split(/\s*[\r\n]\s*/);
      return [`-----BEGIN ${name}-----`, ...lines, `-----END ${name}-----\n`].join('\n');
    });
}

export function parseCertificates(pem: Pem): Certificates {
  const [first, ...rest] = blocks(pem, /^CERTIFICATE$/).map((block, i) => {
    try {
      return new X509Certificate(block);
    } catch (error) {
      throw new Error(`certificate ${i + 1} in ${pem.source} is damaged`, { cause: error });
    }
  });
  if (!first) throw new Error(`${pem.source} has no PEM certificate (-----BEGIN CERTIFICATE-----)`);
  return [first, ...rest];
}

export function parsePrivateKey(pem: Pem): KeyObject {
  const [block] = blocks(pem, /PRIVATE KEY$/);
  if (!block) throw new Error(`${pem.source} has no PEM private key`);
  if (/ENCRYPTED PRIVATE|,ENCRYPTED/.test(block))
    throw new Error(`the key in ${pem.source} is encrypted: decrypt it first`);
  try {
    return createPrivateKey(block);
  } catch (error) {
    throw new Error(`the key in ${pem.source} is damaged, or isn't PKCS#1, SEC 1 or PKCS#8`, { cause: error });
  }
}

export function parseKeyPair(certPem: Pem, keyPem: Pem): KeyPair {
  const chain = parseCertificates(certPem);
  const key = parsePrivateKey(keyPem);
  if (!chain[0].checkPrivateKey(key)) {
    throw new Error(`the key in ${keyPem.source} doesn't match the first certificate in ${certPem.source}`);
  }
  const pair = {
    leaf: chain[0],
    cert: toPem(chain).join(''),
    key: key.export({ type: 'pkcs8', format: 'pem' }).toString(),
  };
  try {
    createSecureContext({ cert: pair.cert, key: pair.key });
  } catch (error) {
    throw new Error(`${certPem.source} can't be used for TLS: ${errorMessage(error)}`, { cause: error });
  }
  return pair;
}

export function toPem(certificates: readonly X509Certificate[]): string[] {
  return certificates.map((certificate) => certificate.toString());
}
