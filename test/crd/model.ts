// Three real Gates in a model of everything around them. Each method is one step that can happen at any moment.
import type { Crd } from '../../src/crd/crd.ts';
import { Gate, type Round } from '../../src/crd/gate/state.ts';
import { LINGER_MS } from '../../src/crd/gate/table.ts';
import { crd } from './fixtures.ts';

export type Sabotage = 'drain' | 'fence' | 'hold' | 'linger' | 'adoption';

/** Numbers that stand for a state of the CRD are positions in `history`. */
interface Write {
  /** What changes that had returned when it was admitted promise it. */
  promised: number;
  /** The handler that it got. */
  handler?: number;
  /** Nobody waits for it any more, and by then it has landed or never will. */
  cancelledAt?: number;
}

interface Change {
  id: string;
  via: number;
  storage: string;
  drained: Set<number>;
  applied?: number;
  settled: Set<number>;
}

class Server {
  gate = new Gate(0);
  /** What the apiserver's handler, the sidecar's watch, and the last publication have got to. */
  handler = 0;
  watch = 0;
  published = -1;
  entryExists = false;
  writes: Write[] = [];
  fencing?: { round: Round; covers: number };
  queued?: Round;
  publishing?: Round;
  /** Holds that have ended, and stay until the watch has got this far. */
  ended = new Map<string, number>();
}

export class World {
  readonly history: (Crd & { barrier: boolean })[] = [{ ...crd(), barrier: false }];
  readonly servers = [new Server(), new Server(), new Server()];
  readonly counts = { landed: 0, returned: 0 };
  #changes: Change[] = [];
  #promised = 0;
  #now = 0;
  #ids = 0;
  readonly #sabotage?: Sabotage;

  constructor(sabotage?: Sabotage) {
    this.#sabotage = sabotage;
    for (const { gate } of this.servers) gate.observe(this.history[0]);
  }

  get #head(): number {
    return this.history.length - 1;
  }

  // Writes

  admit(s: number): void {
    const { gate, writes } = this.servers[s];
    if (!gate.open) return;
    const write = { promised: this.#promised };
    writes.push(write);
    if (this.#sabotage !== 'drain') gate.inFlight.add(write);
  }

  advanceWrite(s: number, pick: number): void {
    const server = this.servers[s];
    const write = server.writes[pick % server.writes.length];
    if (write === undefined) return;
    if (write.handler === undefined) {
      write.handler = server.handler;
      if (write.handler < write.promised) throw new Error('G1: a write missed a change that had returned');
      return;
    }
    server.writes = server.writes.filter((other) => other !== write);
    server.gate.inFlight.delete(write);
    if (this.#now >= (write.cancelledAt ?? Infinity)) return;
    this.counts.landed++;
    this.#checkLanding(server, write.handler);
  }

  #checkLanding({ published }: Server, handler: number): void {
    const [used, shown] = [this.history[handler], this.history[published]];
    if (used.storage === shown?.storage) return;
    if (handler < published) throw new Error('G2: a write landed in the old version after publication');
    let switched = handler;
    while (this.history[switched - 1]?.storage === used.storage) switched--;
    if (this.history[switched].barrier) throw new Error('G3: a write landed in the new version before publication');
  }

  /** A 504, or a lost connection. */
  timeOutWrite(s: number, pick: number): void {
    const { gate, writes } = this.servers[s];
    const write = writes[pick % writes.length];
    if (write === undefined || write.cancelledAt !== undefined) return;
    write.cancelledAt = this.#now + LINGER_MS;
    gate.inFlight.delete(write);
    if (this.#sabotage !== 'linger') gate.quietAt = write.cancelledAt;
  }

  // Events reaching an apiserver and a sidecar

  advanceHandler(s: number): void {
    this.servers[s].handler = Math.min(this.servers[s].handler + 1, this.#head);
  }

  advanceWatch(s: number): void {
    this.#observe(this.servers[s], Math.min(this.servers[s].watch + 1, this.#head));
  }

  relist(s: number): void {
    this.#observe(this.servers[s], this.#head);
  }

  #observe(server: Server, position: number): void {
    server.watch = position;
    server.gate.observe(this.history[position]);
    for (const [id, needed] of server.ended) {
      if (position >= needed) server.gate.release(id);
    }
  }

  // Rounds

  advanceFence(s: number): void {
    const server = this.servers[s];
    if (server.fencing === undefined) {
      const round = server.gate.beginRound(this.#now);
      server.fencing = round && { round, covers: this.#head };
      return;
    }
    if (this.#sabotage !== 'fence') server.handler = Math.max(server.handler, server.fencing.covers);
    server.queued = server.fencing.round;
    server.fencing = undefined;
  }

  failFence(s: number): void {
    const server = this.servers[s];
    if (server.fencing) server.gate.abandonRound(server.fencing.round);
    server.fencing = undefined;
  }

  advancePublication(s: number): void {
    const server = this.servers[s];
    const { gate, publishing, queued } = server;
    if (publishing === undefined) {
      server.publishing = queued && gate.isValid(queued) ? queued : undefined;
      server.queued = undefined;
    } else if (server.entryExists && this.history[server.published] === publishing.crd) {
      gate.finishRound(publishing);
      server.publishing = undefined;
    } else {
      server.published = this.history.indexOf(publishing.crd as World['history'][number]);
      server.entryExists = true;
    }
  }

  failOpen(s: number): void {
    this.servers[s].gate.failOpen();
  }

  // CRD changes

  bypass(_: number, pick: number): void {
    this.#apply(`v${1 + (pick % 3)}`, false);
  }

  #apply(storage: string, barrier: boolean): number {
    const { generation } = this.history[this.#head];
    return this.history.push({ ...crd({ generation: generation + 1, storage }), barrier }) - 1;
  }

  startChange(via: number, pick: number): void {
    if (this.#changes.length >= 2) return;
    const storage = `v${1 + (pick % 3)}`;
    this.#changes.push({ id: String(this.#ids++), via, storage, drained: new Set(), settled: new Set() });
  }

  advanceChange(s: number, pick: number): void {
    const change = this.#changes[pick % this.#changes.length];
    const server = this.servers[s];
    if (change === undefined) return;
    if (change.applied !== undefined) {
      this.#endHold(server, change);
      if (server.gate.hasSettled(this.history[change.applied])) change.settled.add(s);
      if (change.settled.size === this.servers.length) this.#return(change, change.applied);
    } else if (change.drained.size === this.servers.length) {
      change.applied = this.#apply(change.storage, true);
    } else {
      if (this.#sabotage !== 'hold') server.gate.hold(change.id);
      if (server.gate.drained(this.#now)) change.drained.add(s);
    }
  }

  #endHold(server: Server, { id }: Change): void {
    if (!server.ended.has(id)) server.ended.set(id, this.#head);
    this.#observe(server, server.watch);
  }

  #return(change: Change, applied: number): void {
    this.#changes = this.#changes.filter((other) => other !== change);
    this.#promised = Math.max(this.#promised, applied);
    this.counts.returned++;
    if (this.servers.some(({ handler }) => handler < applied))
      throw new Error('G1: a read could miss a returned change');
  }

  // Faults

  tick(): void {
    this.#now += LINGER_MS / 2;
  }

  deleteStorageVersion(): void {
    for (const server of this.servers) server.entryExists = false;
  }

  restartApiserver(s: number): void {
    const server = this.servers[s];
    server.writes = [];
    server.gate.inFlight.clear();
    server.handler = this.#head;
    server.gate.close();
    this.relist(s);
  }

  killSidecar(s: number): void {
    const old = this.servers[s];
    for (const write of old.writes) write.cancelledAt ??= this.#now + LINGER_MS;
    const { handler, published, entryExists, writes } = old;
    const gate = new Gate(this.#sabotage === 'linger' ? 0 : this.#now + LINGER_MS);
    const server = Object.assign(new Server(), { gate, handler, published, entryExists, writes });
    this.servers[s] = server;

    // Its own changes die with it, and their holds expire. The others' it asks for.
    for (const change of this.#changes.filter(({ via }) => via === s)) {
      for (const peer of this.servers.filter((other) => other !== server)) this.#endHold(peer, change);
    }
    this.#changes = this.#changes.filter(({ via }) => via !== s);
    for (const { id, applied } of this.#changes) {
      if (applied === undefined && this.#sabotage !== 'adoption') gate.hold(id);
    }
    this.relist(s);
    if (entryExists) gate.inherit(this.history[published]);
  }

  /** G4: with no more faults, everything that is under way ends, and every gate opens. */
  calmDown(): void {
    const steps = ['advanceWrite', 'advanceWatch', 'advanceFence', 'advancePublication', 'advanceChange'] as const;
    const busy = ({ gate, published }: Server) => !gate.open || !gate.finished || published !== this.#head;
    for (let turn = 0; this.#changes.length > 0 || this.servers.some(busy); turn++) {
      if (turn > 500) throw new Error('G4: a gate stayed closed');
      this.tick();
      for (const s of this.servers.keys()) {
        for (const step of steps) this[step](s, turn);
      }
    }
  }
}
