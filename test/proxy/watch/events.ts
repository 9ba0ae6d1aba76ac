// Watch events in each encoding, as the apiserver writes them.
import { cbor, envelope, message } from '../../kube/encoders.ts';

export interface Event {
  type: string;
  version: number;
  /** The object's other content, which tries to pass for the fields that uvip reads. */
  decoy?: string;
  padding?: number;
  endsInitial?: boolean;
}

const INITIAL_EVENTS_END = 'k8s.io/initial-events-end';

function objectOf({ version, decoy, padding = 0, endsInitial }: Event) {
  const annotations = {
    ...(endsInitial && { [INITIAL_EVENTS_END]: 'true' }),
    ...(decoy && { resourceVersion: decoy }),
  };
  const metadata = { annotations, resourceVersion: String(version) };
  const lookalike = decoy && {
    type: 'BOOKMARK',
    resourceVersion: decoy,
    list: [1.5, -70_000, null, true, `"resourceVersion":"${decoy}"\n`],
  };
  return {
    ...(lookalike && { data: lookalike }),
    metadata,
    pad: 'x'.repeat(padding),
    ...(lookalike && { spec: { metadata: lookalike } }),
  };
}

export const ENCODERS: Record<string, (event: Event) => Buffer> = {
  'application/json': (event) => Buffer.from(`${JSON.stringify({ type: event.type, object: objectOf(event) })}\n`),
  'application/cbor-seq': (event) => cbor({ type: event.type, object: cbor(objectOf(event)) }),
  'application/vnd.kubernetes.protobuf;stream=watch'({ type, version, decoy = '', padding = 0, endsInitial }) {
    const metadata = message({ 1: decoy, 6: String(version), 12: endsInitial ? INITIAL_EVENTS_END : '' });
    const object = message({ 1: metadata, 2: message({ 6: decoy }), 6: '\n'.repeat(padding) });
    const frame = message({ 1: type, 2: message({ 1: envelope('Pod', object) }) });
    const length = Buffer.alloc(4);
    length.writeUInt32BE(frame.length);
    return Buffer.concat([length, frame]);
  },
};

export const json = (type: string, version: number) => ENCODERS['application/json']({ type, version });
export const EXPIRED = Buffer.from('{"type":"ERROR","object":{"kind":"Status","metadata":{},"code":410}}\n');
