import type { Connection } from './connection.ts';

/** The apiserver's. */
export const IDLE_TIMEOUT_MS = 90_000;
export const SWEEP_INTERVAL_MS = 30_000;

/** The open client connections: which are idle, which are dead, and which gives way when there are too many. */
export class Connections {
  readonly #all = new Set<Connection>();
  /** When each fell idle, the longest idle first. One that is still sending its headers counts as idle. */
  readonly #idle = new Map<Connection, number>();
  readonly #awaitingPing = new WeakSet<Connection>();

  get size(): number {
    return this.#all.size;
  }

  add(connection: Connection): void {
    this.#all.add(connection);
    this.#idle.set(connection, performance.now());
    connection.onClose(() => this.#remove(connection));
  }

  requestOpened(connection: Connection): void {
    if (connection.open++ === 0) this.#idle.delete(connection);
  }

  requestClosed(connection: Connection): void {
    if (--connection.open > 0 || !this.#all.has(connection)) return;
    this.#idle.set(connection, performance.now());
    if (connection.retiring) connection.retire();
  }

  /** False if all are busy. */
  evictIdlest(): boolean {
    const [idlest] = this.#idle.keys();
    if (!idlest) return false;
    this.#remove(idlest);
    idlest.destroy();
    return true;
  }

  /** Call it every SWEEP_INTERVAL_MS. */
  sweep(now: number): void {
    for (const [connection, since] of this.#idle) {
      if (now - since < IDLE_TIMEOUT_MS) break;
      if (connection.retiring) connection.destroy();
      else connection.retire();
    }
    // A client that stalls and then dies sends no FIN. After a GOAWAY Node sends no PING, and TCP keep-alive must do.
    for (const connection of this.#all) {
      const { session } = connection;
      if (!session || session.closed || session.destroyed) continue;
      if (this.#awaitingPing.has(connection)) {
        connection.destroy();
      } else {
        this.#awaitingPing.add(connection);
        session.ping(() => this.#awaitingPing.delete(connection));
      }
    }
  }

  retireAll(): void {
    for (const connection of this.#all) connection.retire();
  }

  destroyAll(): void {
    for (const connection of this.#all) connection.destroy();
  }

  #remove(connection: Connection): void {
    this.#all.delete(connection);
    this.#idle.delete(connection);
  }
}
