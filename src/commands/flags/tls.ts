/** kube-apiserver's spellings of TLS settings, turned into Node's. */
import type { SniFiles } from '../../credentials/credentials.ts';
import type { ValueType } from './parse.ts';

export const tlsVersion: ValueType<'TLSv1.2' | 'TLSv1.3'> = {
  placeholder: 'VERSION',
  parse(name) {
    if (name === 'VersionTLS13') return 'TLSv1.3';
    // HTTP/2 forbids anything older than 1.2, so a lower floor is accepted and changes nothing.
    if (/^VersionTLS1[012]$/.test(name)) return 'TLSv1.2';
    throw new Error('expected VersionTLS12 or VersionTLS13');
  },
};

const TLS13_SUITE = /^TLS_(AES_128_GCM_SHA256|AES_256_GCM_SHA384|CHACHA20_POLY1305_SHA256)$/;
const TLS12_SUITE =
  /^TLS_(?:(ECDHE_ECDSA|ECDHE_RSA)|RSA)_WITH_(AES_128_(?:CBC_SHA|CBC_SHA256|GCM_SHA256)|AES_256_(?:CBC_SHA|GCM_SHA384)|CHACHA20_POLY1305(?:_SHA256)?)$/;
const BROKEN_SUITE = /^TLS_(ECDHE_ECDSA|ECDHE_RSA|RSA)_WITH_(RC4_128|3DES_EDE_CBC)_SHA$/;

/** OpenSSL's name. Undefined for a suite that Go knows but that can't be set: those of TLS 1.3, RC4 and 3DES. */
export const cipherSuite: ValueType<string | undefined> = {
  placeholder: 'SUITE',
  parse(name) {
    if (TLS13_SUITE.test(name) || BROKEN_SUITE.test(name)) return undefined;
    const [, exchange, cipher] = TLS12_SUITE.exec(name) ?? [];
    if (!cipher)
      throw new Error(`${name} is not a Go cipher suite name, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256`);
    const short = cipher.replace('AES_', 'AES').replace('_CBC', '').replace('POLY1305_SHA256', 'POLY1305');
    return (exchange ? `${exchange}_${short}` : short).replaceAll('_', '-');
  },
};

/** By Go's CurveID, which is the group's number in TLS. */
const CURVES = new Map([
  ['23', 'P-256'],
  ['24', 'P-384'],
  ['25', 'P-521'],
  ['29', 'X25519'],
  ['4587', 'SecP256r1MLKEM768'],
  ['4588', 'X25519MLKEM768'],
  ['4589', 'SecP384r1MLKEM1024'],
]);

/** OpenSSL's name. */
export const curve: ValueType<string> = {
  placeholder: 'ID',
  parse(id) {
    const name = CURVES.get(id.trim());
    if (name) return name;
    throw new Error(`expected Go's numeric CurveIDs: ${[...CURVES].map((pair) => pair.join(' for ')).join(', ')}`);
  },
};

export const sniCertKey: ValueType<SniFiles> = {
  placeholder: 'CERT,KEY[:NAME,...]',
  parse(text) {
    const [, certFile, keyFile, names] = /^([^,:]+),([^,:]+)(?::(.+))?$/.exec(text) ?? [];
    if (!certFile || !keyFile) throw new Error('expected CERT,KEY or CERT,KEY:NAME,NAME');
    return {
      certFile: certFile.trim(),
      keyFile: keyFile.trim(),
      names: names?.split(',').map((name) => name.trim().toLowerCase()) ?? [],
    };
  },
};
