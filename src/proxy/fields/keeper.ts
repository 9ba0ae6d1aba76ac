/** While the apiservers differ, moves a request only if its server would lose a field that another keeps. */
import pLimit, { type LimitFunction } from 'p-limit';
import type { Reply } from '../../http/reply.ts';
import { refusalOfCaller } from '../../kube/dry-run.ts';
import { isLongRunning, type RequestInfo } from '../../kube/request-info.ts';
import { Refusal } from '../../kube/status.ts';
import { differ } from '../../routing/differences.ts';
import { suits } from '../../routing/route.ts';
import { keepsFields, type UpdateRouting } from '../../routing/update-routing.ts';
import type { Catalog, Server } from '../../routing/view.ts';
import type { Streamed } from '../relay.ts';
import { startStage } from '../request.ts';
import { IncompleteReads } from './incomplete-reads.ts';
import { Inquiry, mediaTypeOf, type Delivery, type InquiryOptions } from './inquiry.ts';
import { withPrecondition } from './precondition.ts';
import { isInvalid, moveRefused } from './refusals.ts';
import { RequestFields } from './request-fields.ts';
import { checkStoredFields, knowMore, type StoredCheck } from './stored-fields.ts';
import { StoredReader } from './stored-reader.ts';
import { isIndirect, isPlainBinding, subjectOf, type Subject } from './subject.ts';

interface Options extends InquiryOptions {
  readonly updateRouting: UpdateRouting;
  readonly main: ConstructorParameters<typeof IncompleteReads>[0];
}

type Answer = Reply | Streamed;

/** A write as this file works on it. `body` is empty where nothing in it matters. */
interface Write {
  readonly inquiry: Inquiry;
  readonly body: Buffer;
  readonly subject: Subject | undefined;
  /** Its body has fields of the object. */
  readonly setsFields: boolean;
  /** It is sent as the client sent it, whatever has become of the object since the check. */
  readonly unconditional?: boolean;
}

const NO_BODY = Buffer.alloc(0);
/** How often a write is checked again because others have changed its object meanwhile. */
const MAX_CONFLICTS = 10;

export class FieldKeeper {
  readonly #options: Options;
  readonly #reader = new StoredReader();
  readonly #incompleteReads: IncompleteReads;
  readonly #requestFields = new RequestFields();
  /** By path, the writes that have lost a race for one object. They take turns, or most would lose again. */
  readonly #contended = new Map<string, LimitFunction>();

  constructor(options: Options) {
    this.#options = options;
    this.#incompleteReads = new IncompleteReads(options.main);
  }

  /** Undefined if the request needs no check, as none does while the servers are alike. */
  deliver(delivery: Delivery): Promise<Answer> | undefined {
    const { request, route } = delivery.attempt;
    const { info, client, isRead, hopped, pinned, partial } = request;
    const { server } = route;
    if (
      !route.fromCatalog ||
      hopped ||
      !server.catalog ||
      !delivery.view.servers.some((other) => differ(other, server))
    )
      return undefined;
    if (info.verb === 'get' && !partial && keepsFields({ ...info, verb: 'update' }))
      this.#incompleteReads.forget(request);
    if (pinned !== undefined) return undefined;
    // A client that has a version is taken at its word, unless it has had to make do with an older server.
    const readsObject = isRead && info.verb === 'get' && !partial && !(client && suits(server, client));
    if (!(isRead ? readsObject && !isLongRunning(info) : keepsFields(info))) return undefined;
    if (!this.#goesByNeed(delivery)) return undefined;
    const inquiry = new Inquiry(delivery, this.#options);
    const endStage = startStage(request.timing, 'checkMs');
    return (isRead ? this.#read(inquiry, server.catalog) : this.#write(inquiry, server.catalog)).finally(endStage);
  }

  /** In the other modes, a cordon must not cost a field that the cordoned server would have kept. */
  #goesByNeed({ attempt }: Delivery): boolean {
    return this.#options.updateRouting === 'auto' || attempt.route.reason === 'cordoned';
  }

  async #read(inquiry: Inquiry, catalog: Catalog): Promise<Answer> {
    const subject = subjectOf(inquiry.request.info, catalog, NO_BODY, '');
    if (!subject || subject.indirect) return inquiry.delivery.send();
    const { shownWhole = false } = await checkStoredFields(inquiry, this.#reader, subject, true);
    const answer = await inquiry.delivery.send();
    if (answer.status === 200 && knowMore(inquiry, subject)) {
      await this.#incompleteReads.add(inquiry.request, inquiry.chosen, shownWhole);
    }
    return answer;
  }

  async #write(inquiry: Inquiry, catalog: Catalog): Promise<Answer> {
    const { info, exchange } = inquiry.request;
    const indirect = isIndirect(info, catalog);
    const isDelete = info.verb.startsWith('delete');
    const body = isDelete ? NO_BODY : await wholeBody(inquiry);
    if (body === undefined) return inquiry.delivery.send();
    if (!Buffer.isBuffer(body)) return body;

    const subject = subjectOf(info, catalog, isPlainBinding(info) ? body : NO_BODY, mediaTypeOf(exchange.headers));
    const write = { inquiry, body, subject, setsFields: !isDelete && !indirect };
    let stored = await this.#checkStored(write, true);
    if (info.verb === 'update' && !indirect)
      await this.#incompleteReads.checkUpdate(inquiry.request, inquiry.delivery.attempt.route);
    const answer = await this.#send(write, stored);
    if (answer !== 'conflict') return answer;

    return this.#inTurn(info.path, async () => {
      for (let conflicts = 1; ; conflicts++) {
        this.#options.metrics.retried('conflict');
        const earlier = stored.resourceVersion;
        stored = await this.#checkStored(write, false);
        // If the object hasn't changed, the conflict is the client's own, as between the managers of a field.
        const isLast = stored.resourceVersion === earlier || conflicts === MAX_CONFLICTS;
        const again = await this.#send({ ...write, unconditional: isLast }, stored);
        if (again !== 'conflict') return again;
      }
    });
  }

  async #checkStored({ inquiry, subject }: Write, askOthers: boolean): Promise<StoredCheck> {
    return subject ? checkStoredFields(inquiry, this.#reader, subject, askOthers) : {};
  }

  async #send(write: Write, checked: StoredCheck): Promise<Answer | 'conflict'> {
    const { inquiry, body, setsFields } = write;
    const first = inquiry.chosen;
    if (checked.reply) return checked.reply;
    const trouble = setsFields && (await this.#requestFields.check(inquiry, body, checked.object));
    // A server-side apply fails with a 500 over a field that the server doesn't know. This one was only a dry run.
    if (trouble && !(trouble.status === 500 && (await moveRefused(inquiry, body, trouble)))) return trouble;
    if (inquiry.chosen !== first) return this.#sendMoved(write, first);

    const answer = await this.#sendUnlessChanged(write, checked);
    if (answer === 'conflict' || 'relay' in answer || !isInvalid(answer)) return answer;
    const isValidated = setsFields || changesObject(inquiry.request.info);
    return isValidated && (await moveRefused(inquiry, body, answer)) ? this.#sendMoved(write, first) : answer;
  }

  /** The server that keeps the request's fields may be the older one. The stored object's fields then come first. */
  async #sendMoved(write: Write, first: Server): Promise<Answer | 'conflict'> {
    const { inquiry } = write;
    const stored = await this.#checkStored(write, true);
    if (!differ(inquiry.chosen, first))
      inquiry.warn("no apiserver keeps both this request's fields and the stored object's");
    return stored.reply ?? this.#sendUnlessChanged(write, stored);
  }

  /** Another client may give the object a new field between the check and the write, which would then erase it. */
  async #sendUnlessChanged(write: Write, stored: StoredCheck): Promise<Answer | 'conflict'> {
    const { inquiry, body, subject, unconditional } = write;
    const { info, exchange } = inquiry.request;
    const version =
      !unconditional && changesObject(info) && subject && knowMore(inquiry, subject) && stored.resourceVersion;
    const conditional = version ? withPrecondition(body, mediaTypeOf(exchange.headers), version) : undefined;
    const answer = await inquiry.delivery.send(conditional);
    return conditional && answer.status === 409 && !('relay' in answer) ? 'conflict' : answer;
  }

  async #inTurn(path: string, work: () => Promise<Answer>): Promise<Answer> {
    const queue = this.#contended.get(path) ?? pLimit(1);
    this.#contended.set(path, queue);
    return queue(() => work().finally(() => queue.pendingCount === 0 && this.#contended.delete(path)));
  }
}

function changesObject({ verb }: RequestInfo): boolean {
  return verb === 'patch' || verb === 'update';
}

/**
 * A body that is still on its way is collected only if its sender may write, and otherwise the apiserver's refusal is
 * the answer. Undefined if it is over the apiserver's own limit, which the apiserver is left to say.
 */
async function wholeBody(inquiry: Inquiry): Promise<Buffer | Reply | undefined> {
  const { body } = inquiry.request;
  const refusal = body && !body.isWhole ? await refusalOfCaller(inquiry.askChosen()) : undefined;
  try {
    return refusal ?? (await body?.readWhole()) ?? NO_BODY;
  } catch (error) {
    if (error instanceof Refusal && error.status === 413) return undefined;
    throw error;
  }
}
