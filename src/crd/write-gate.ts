import { once, setMaxListeners } from 'node:events';
import { firstHeader } from '../http/headers.ts';
import { HOP_HEADER } from '../http/protocol.ts';
import { Barrier, changesSpec, unconfirmed } from './barrier/coordinator.ts';
import { confirmCrd } from './barrier/confirm.ts';
import { CrdInformer } from './sync/informer.ts';
import { isGatedName } from './crd.ts';
import { FenceSweeper } from './sync/fence-sweeper.ts';
import { GateTable } from './gate/table.ts';
import { Participant } from './barrier/participant.ts';
import type { Admission, GateOptions, Write, WriteGate } from './ports.ts';
import { serveProtocol, type Responder } from './barrier/protocol.ts';
import { FailOpen } from './sync/fail-open.ts';
import { BarrierClient } from './barrier/client.ts';
import { Reconciler } from './sync/reconciler.ts';
import { NONE_STUCK, StuckGateCheck } from './stuck-gates.ts';
import { UnknownResources } from './gate/unknown-resources.ts';
import { CAPACITY } from './gate/wait-queue.ts';

const UNGATED: Admission = { release() {} };

/** Wires up the CRD write gate. docs/internals/write-gate.md says how the parts keep its promises. */
export function createWriteGate(options: GateOptions): WriteGate {
  return options.enabled ? enabledGate(options) : disabledGate(options);
}

function enabledGate(options: GateOptions): WriteGate {
  const { cluster, log, registry, writeTimeoutMs, barrierTimeoutMs, fenceMetadata } = options;
  // Requests can come before `run`, and their waits must end with it too.
  const lifetime = new AbortController();
  const { signal } = lifetime;
  setMaxListeners(0, signal);

  const gates: GateTable = new GateTable({
    log,
    registry,
    writeTimeoutMs,
    capacity: CAPACITY,
    onChange(name, gate) {
      reconciler.review(name, gate);
      unknown.review(name);
      failOpen.wake();
      if (gate.crd === undefined) participant.forget(name);
    },
  });
  const unknown = new UnknownResources(cluster, gates, log);
  const sweeper = new FenceSweeper(cluster, log);
  const participant: Participant = new Participant({
    cluster,
    gates,
    log,
    signal,
    causeOf: (name) => stuck.causeOf(name),
  });
  const isSynced = () => informer.syncedSince !== undefined;
  const reconciler = new Reconciler({ cluster, gates, log, isSynced, fenceMetadata });
  const stuck = new StuckGateCheck({ cluster, gates, isSynced, failureOf: (name) => reconciler.failureOf(name) });
  const failOpen = new FailOpen({ cluster, gates, log, syncedSince: () => informer.syncedSince });
  const informer: CrdInformer = new CrdInformer({
    cluster,
    gates,
    log,
    beforeListing: () => participant.adoptHolds(signal),
    onFence: (name, exists) => sweeper.observe(name, exists),
    onSynced() {
      failOpen.listed();
      failOpen.wake();
      reconciler.wake();
    },
  });

  const responder: Responder = {
    answer: (operation, question) => participant.answer(operation, question),
    holds: () => barrier.holds(),
  };
  const barrierClient = new BarrierClient({ cluster, log, metrics: gates.metrics, signal, responder });
  const barrier = new Barrier({ gates, barrierClient, log, timeoutMs: barrierTimeoutMs, signal });

  function admit(write: Write): Admission | Promise<Admission> {
    // Joined as the apiserver joins them, so that no way of splitting the name between the two gets around the gate.
    const name = `${write.info.resource}.${write.info.group}`;
    const admission = gates.pass(name, write);
    if (admission) return admission;
    if (gates.get(name)?.crd) return gates.waitQueue.wait(name, write, true);
    if (!isGatedName(name) || unknown.isAggregated(name)) return UNGATED;
    const waiting = gates.waitQueue.wait(name, write, false);
    unknown.request(name, write);
    return waiting;
  }

  return {
    admit,
    changeCrd: (change) => barrier.change(change),
    confirmCrd: (request) => confirmCrd(request, (...question) => barrierClient.confirm(...question)),
    answerSidecar: (method, path, body) => serveProtocol(responder, method, path, body),
    stuckGates: () => stuck.current(),
    async run(stop) {
      if (stop.aborted) lifetime.abort();
      stop.addEventListener('abort', () => lifetime.abort(), { once: true });
      try {
        await Promise.all([informer, reconciler, failOpen, unknown, sweeper].map((task) => task.run(signal)));
      } finally {
        lifetime.abort();
        gates.waitQueue.shutDown();
      }
    },
  };
}

/** It still answers its peers, so that they can warn at once instead of waiting for it. */
function disabledGate({ cluster }: GateOptions): WriteGate {
  const responder: Responder = { answer: async () => ({ state: 'disabled' }), holds: () => ({ holds: [] }) };
  return {
    admit: () => UNGATED,
    async changeCrd(change) {
      const reply = await change.send();
      // After a hop, the client's own sidecar may have its gate on, and the client would count on a barrier.
      const hopped = firstHeader(change.headers, HOP_HEADER) === 'true';
      if (!hopped || reply.status >= 300 || !changesSpec(change)) return reply;
      return unconfirmed(reply, [`${cluster.view().local.hostname} has its write gate off`]);
    },
    confirmCrd: (request) =>
      confirmCrd(request, async () => {
        const { id, hostname } = cluster.view().local;
        return [{ id, hostname, state: 'behind', reason: 'has its write gate off' }];
      }),
    answerSidecar: (method, path, body) => serveProtocol(responder, method, path, body),
    stuckGates: () => NONE_STUCK,
    async run(signal) {
      if (!signal.aborted) await once(signal, 'abort');
    },
  };
}
