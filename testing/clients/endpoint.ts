import { randomUUID } from 'node:crypto';
import { Agent } from 'node:https';
import { collectEvents, connectHttp2, open, readAll, type Identity, type RequestOptions } from './http.ts';
import { kubeconfigText, kubectl, type KubectlOptions } from './kubectl.ts';
import { PORTS, type Site } from '../control-plane/site.ts';

/** An address that speaks the Kubernetes API: an apiserver, a sidecar or a balancer. The default user is the admin. */
export class Endpoint {
  readonly host: string;
  readonly port: number;
  readonly url: string;
  readonly #site: Site;
  readonly #agent = new Agent({ keepAlive: true, timeout: 20_000 });
  #adminKubeconfig?: string;

  constructor(site: Site, host: string, port = PORTS.secure) {
    this.#site = site;
    this.host = host;
    this.port = port;
    this.url = `https://${host}:${port}`;
  }

  get #target() {
    return { host: this.host, port: this.port, ca: this.#site.ca.cert, agent: this.#agent };
  }

  /** Resolves at the response's headers, and leaves the body to the caller. */
  open(path: string, options: RequestOptions = {}) {
    return open(this.#target, path, { ...options, as: options.as ?? this.#site.users.admin });
  }

  /** Gives the whole response, whatever its status. */
  async request(path: string, options: RequestOptions = {}) {
    return readAll(await this.open(path, { signal: AbortSignal.timeout(90_000), ...options }));
  }

  /** `path` includes `?watch=1`. */
  async watch(path: string, options?: RequestOptions) {
    return collectEvents(await this.open(path, options));
  }

  /** An HTTP/2 session to pass as the `http2` option. The caller closes it. */
  connect(as: Identity = this.#site.users.admin) {
    return connectHttp2(this.#target, as);
  }

  // These five give the parsed body, and throw unless the status is 2xx.

  get(path: string, options?: RequestOptions) {
    return this.#succeed(path, { method: 'GET', ...options });
  }

  create(path: string, body: unknown, options?: RequestOptions) {
    return this.#succeed(path, { method: 'POST', body, ...options });
  }

  update(path: string, body: unknown, options?: RequestOptions) {
    return this.#succeed(path, { method: 'PUT', body, ...options });
  }

  /** A JSON patch if `body` is an array, and a merge patch otherwise. */
  patch(path: string, body: unknown, options: RequestOptions = {}) {
    const type = Array.isArray(body) ? 'application/json-patch+json' : 'application/merge-patch+json';
    const headers = { 'content-type': type, ...options.headers };
    return this.#succeed(path, { method: 'PATCH', body, ...options, headers });
  }

  delete(path: string, options?: RequestOptions) {
    return this.#succeed(path, { method: 'DELETE', ...options });
  }

  async #succeed(path: string, options: RequestOptions): Promise<any> {
    const response = await this.request(path, options);
    if (response.status >= 200 && response.status < 300) return response.json;
    throw new Error(`${options.method} ${this.url}${path}: ${response.status} ${response.text.slice(0, 500)}`);
  }

  /** The path of a kubeconfig for this endpoint. With an identity, it is a new file with an empty discovery cache. */
  kubeconfig(as?: Identity): string {
    if (!as) return (this.#adminKubeconfig ??= this.kubeconfig(this.#site.users.admin));
    return this.#site.write(`${randomUUID().slice(0, 8)}.kubeconfig`, kubeconfigText(this.url, this.#site.ca.cert, as));
  }

  kubectl(args: string[], options: KubectlOptions & { as?: Identity } = {}) {
    return kubectl(this.kubeconfig(options.as), args, options);
  }
}
