/** The servers that have refused to go on from one position. From a later one they are worth asking again. */
export class Rejections {
  /** The last ERROR event that one of them sent, for the client if all refuse. */
  event: Buffer | undefined;
  #position: string | undefined;
  #serverIds: readonly string[] = [];

  add(position: string | undefined, serverId: string, event?: Buffer): void {
    const known = position === this.#position;
    this.#serverIds = [...(known ? this.#serverIds : []), serverId];
    this.event = event ?? (known ? this.event : undefined);
    this.#position = position;
  }

  has(position: string | undefined, serverId: string): boolean {
    return position === this.#position && this.#serverIds.includes(serverId);
  }
}
