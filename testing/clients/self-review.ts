import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { NEW, type Endpoint, type Node, type RequestOptions } from '../index.ts';

export const REVIEWS = '/apis/authentication.k8s.io/v1/selfsubjectreviews';
/** Makes the old server's sidecar pass a request to the new one's. */
export const HOP = { 'x-kubernetes-client-version': NEW };

/** Who the apiserver takes the caller for, or the status with which it refuses. */
export async function whoAmI(endpoint: Endpoint, options: RequestOptions): Promise<any> {
  // With a string, Node would encode the headers as UTF-8 along with it.
  const body = Buffer.from('{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}');
  const { status, json } = await endpoint.request(REVIEWS, { method: 'POST', body, fresh: true, ...options });
  return status === 201 ? json.status.userInfo : status;
}

/** The answers of `b`'s apiserver through its own sidecar and through `a`'s too, in both protocols. */
export async function throughUvip(a: Node, b: Node, options: RequestOptions): Promise<Record<string, unknown>> {
  const answers: Record<string, unknown> = {};
  const hopping = { ...options, headers: { ...options.headers, ...HOP } };
  for (const [name, node, sent] of [
    ['one sidecar', b, options],
    ['two sidecars', a, hopping],
  ] as const) {
    answers[`${name}, HTTP/1.1`] = await whoAmI(node.uvip, sent);
    answers[`${name}, HTTP/2`] = await whoAmI(node.uvip, { ...sent, http2: true });
    answers[`${name}, HTTP/2 throughout`] = await whoAmI(node.uvip, { ...sent, http2: true, body: slowReview() });
  }
  return answers;
}

/** A body that doesn't arrive promptly is streamed, over an HTTP/2 connection of the client's own. */
function slowReview(): Readable {
  return Readable.from(
    (async function* () {
      yield '{"apiVersion":"authentication.k8s.io/v1",';
      await sleep(300);
      yield '"kind":"SelfSubjectReview"}';
    })(),
  );
}
